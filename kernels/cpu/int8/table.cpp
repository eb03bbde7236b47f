#include "kernels/cpu/int8/tile.h"

namespace glat::GLAT_ISA {

void int8_layer(const Int8Layer&, int threads);
void int8_words(const Int8Words&, int threads);
void int8_screen(const Int8Screen&, int threads);
void int8_pack(const Int8Pack&, int threads);
void int8_pack_words(const Int8PackWords&, int threads);

const Int8Kernels kInt8 = {kActivationBits, int8_layer, int8_words,
                           int8_screen,     int8_pack,  int8_pack_words};

}  // namespace glat::GLAT_ISA
