"""The two engines that combine updates. `engines_plan` chooses between them."""
