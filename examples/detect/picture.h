// Just enough of an image library for the example.
#pragma once

#include <string>
#include <vector>

/// Rows of red, green and blue bytes.
struct Picture {
  int width = 0;
  int height = 0;
  std::vector<unsigned char> pixels;

  static Picture read_jpeg(const std::string& path);
  void write_jpeg(const std::string& path) const;

  /// Interpolates. Here and below, places run from 0 to 1 over the picture.
  float sample(float x, float y, int channel) const;
  void draw_box(float left, float top, float right, float bottom);
};
