"""The README's test command installs none of the large frameworks, whereas CI has them all."""

import subprocess
import sys
from pathlib import Path

FRAMEWORKS = ["auditwheel", "openai", "playwright", "ray", "sklearn", "starlette", "tensorflow", "tokenizers", "torch"]
FRAMEWORKS += ["transformers", "tritonclient", "uvicorn"]


def test_every_test_module_loads_or_skips():
    script = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({FRAMEWORKS}))
sys.exit(pytest.main(["--collect-only", "-qq", "-p", "no:cacheprovider", sys.argv[1]]))
"""
    done = subprocess.run([sys.executable, "-c", script, Path(__file__).parent], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
