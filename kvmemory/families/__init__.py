"""Tasks that differ only in their numbers, and the one program that answers them all."""
