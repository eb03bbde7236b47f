from glat_fast import _C

decoded_path = _C.dag_decode
