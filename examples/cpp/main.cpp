// Attention weights for the edges of a small graph, then their signs, through the C++ API.
#include <iostream>
#include <onepass/onepass.hpp>

int main() try {
  using onepass::View;
  const float scores[] = {1, 1, 5, 0, 2};
  const int32_t targets[] = {0, 0, 2, 1, 1};
  float weights[5];
  uint8_t above_half = 0;

  const View out(weights, {5});
  onepass::segment_softmax(View(scores, {5}), onepass::ByIndex{View(targets, {5})}, out);
  for (const float weight : weights) std::cout << weight << '\n';

  onepass::subtract(out, 0.5, out);
  onepass::pack_signs(out, View(&above_half, {1}));
  return above_half == 0b11101000 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
