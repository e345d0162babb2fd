"""What components are made from, here and in outside packages: options, contracts, and the batch they work on."""
