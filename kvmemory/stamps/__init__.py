"""Whether what an entry rests on still holds."""
