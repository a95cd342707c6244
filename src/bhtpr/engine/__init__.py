"""The one engine behind a `Cohort`, a rehearsal, a live trial and its replay."""
