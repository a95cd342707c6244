"""The policy that a cohort of participants shares, in a rehearsal and in the live trial."""
