"""Why a claim did not hold."""

from bhtpr.experiments.paper.reproduction import Outcome
from bhtpr.experiments.paper.verdicts import HOLDS, UNCLEAR

_TIE = (
    "From state 14 on the person works whether prompted or not, so wrong data there can cost nothing, "
    "and the two studies tie."
)
_COST_OF_EXPLORING = (
    "The slower decay leaves more random actions in the last episodes, and they cost more than they teach."
)
# What we saw in the runs of the chosen reading. These explain a verdict, and have no say in it.
MECHANISMS = {
    "short-bhtpr": (
        "The study's guidance ends where its data go wrong. From there BHTPR must find the goal by chance, "
        "with few steps to spare, and most runs never do."
    ),
    "partial-grid": (
        "That policy was planned through the wrong states too. BHTPR finds the goal little sooner than "
        "ε-greedy, and keeps following that policy after ε-greedy has settled on a best route."
    ),
    "best-when-right-chain": _TIE,
    "penalty-best-when-right": _TIE,
    "slower-decay-grid": _COST_OF_EXPLORING,
    "slower-decay-chain": _COST_OF_EXPLORING,
    "slip-advantage": "Slip costs the baselines more than it costs BHTPR, so its advantage grows with slip.",
    "penalty-move-similar": (
        "When moves are random, the test lowers the weights even where the study is right. "
        "BHTPR then explores more, and loses much of its lead."
    ),
}


def cause_of(outcome: Outcome) -> str | None:
    """The check that decided it, the mechanism where we know it, and the readings that would mend it."""
    check, effect, verdict = outcome.judgement.deciding
    if verdict == HOLDS:
        return None
    sentences = [f"{check}, and is {effect.mean:.2f} ({effect.low:.2f} to {effect.high:.2f})."]
    if verdict == UNCLEAR:
        crosses = (
            any(effect.low < bound < effect.high for bound in check.needed)
            and effect.high - effect.low > 1e-9
        )
        reason = "That interval crosses the bound" if crosses else "The runs are too few, or all tie"
        sentences.append(f"{reason}, so this cannot decide it.")
    if outcome.claim.name in MECHANISMS:
        sentences.append(MECHANISMS[outcome.claim.name])
    if mended := outcome.readings_where(HOLDS):
        sentences.append(f"It holds under these other readings: {'; '.join(mended)}.")
    return " ".join(sentences)
