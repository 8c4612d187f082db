"""Reading indices in any form, and gathering by them."""
