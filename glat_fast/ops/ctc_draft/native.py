from glat_fast import _C

draft_tree = _C.draft_tree
