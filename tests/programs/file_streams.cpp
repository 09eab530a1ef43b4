// Writes and reads text and binary data through C++ streams.
#include <fstream>
#include <vector>

int main() {
  std::vector<double> values(30000, 0.25);
  {
    std::ofstream text("data.text"), binary("data.binary", std::ios::binary);
    for (int i = 0; i < 20000; i++) text << i / 3.0 << '\n';
    for (int i = 0; i < 20; i++) text << i << std::endl;
    binary.write(reinterpret_cast<char *>(values.data()), values.size() * sizeof(double));
  }
  std::ifstream text("data.text"), binary("data.binary", std::ios::binary);
  int count = 0;
  for (double value; text >> value;) count++;
  binary.read(reinterpret_cast<char *>(values.data()), values.size() * sizeof(double));
  return count != 20020 || !binary;
}
