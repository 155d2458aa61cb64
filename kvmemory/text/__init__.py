"""Reading and comparing text. It knows nothing of the product."""
