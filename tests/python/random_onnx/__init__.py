"""Seeded random ONNX models with dynamic sizes, and their comparison with ONNX Runtime."""
