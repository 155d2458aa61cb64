"""What the memory knows: finding it, replaying it, adding to it, and counting what it saves."""
