"""The mixed-model equations Cx = b, their solution and their inverse.

For a trait that is not Gaussian, they are the equations of one Newton step, and C is minus the second derivative of the
log posterior density.
"""
