"""Changes of a formula's form: fold, prune, snap, simplify, differentiate."""
