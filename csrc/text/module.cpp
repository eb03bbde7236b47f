// glat_fast._text: what the host does for every word. Unlike the kernels' module, it needs no
// torch.
#include "csrc/text/module.h"

PYBIND11_MODULE(_text, module) {
  glat::bind_pieces(module);
  glat::bind_plain(module);
  glat::bind_repairs(module);
}
