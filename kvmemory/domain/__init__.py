"""The records that the floors above hand each other, the errors, and the checks on what callers pass in."""
