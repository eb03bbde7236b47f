from glat_fast import _C

best_positions = _C.dag_align
