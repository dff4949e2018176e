"""`nf.scan`: a loop whose body is traced once."""
