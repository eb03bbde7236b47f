from glat_fast import _C

mixed_heads, heads_backward = _C.dag_links, _C.dag_links_backward
