"""The pedigree: its checks, inbreeding, breeds and unknown-parent groups."""
