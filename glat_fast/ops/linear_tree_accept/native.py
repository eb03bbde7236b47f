from glat_fast import _C

tree_walk = _C.tree_walk
