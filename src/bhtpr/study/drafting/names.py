"""The words that studies use in the names of their columns."""

import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PEOPLE = _words("participant user subject subj usubj patient person respondent ppt pp ptid pid uid sid")
IDS = _words("id email mail name record phone uuid")
INDEXES = _words("decision point dp t index occasion timepoint visit step trial instance wave round seq")
PERIODS = _words("date year month week day")
SLOTS = _words("time timestamp datetime slot tod hour session beep period window signal ping event")
ACTIONS = _words("action intervention treatment treat treated trt prompt prompted arm")
WEAK_ACTIONS = _words("a send sent message notification push nudge suggestion reminder")
CHANCES = _words("prob probability propensity p pi")
AVAILABLE = _words("avail available availability eligible")
UNAVAILABLE = _words("unavail unavailable ineligible")
REWARDS = _words("reward outcome y quality response")
EARLIER = _words("lag pre prior past previous prev before yesterday baseline state")
LATER = _words("post next after future")
BOOKKEEPING = _words("policy draw version fallback export reason unnamed")
WEIGHTS = _words("ipw iptw ipcw ipsw sw wgt wts inverse inv sampling pweight stabilized")
WEIGHTS_OR_MASSES = _words("weight weights wt w")
TIMES = INDEXES | PERIODS | SLOTS

# "dayno" and "userid" are two words each. "days" is "day", but "steps" and "points" count other things.
_COMPOUND = re.compile(f"({'|'.join(sorted(PEOPLE | TIMES))})(id|no|nr|num|number|idx|index)")
_PLURALS = {f"{word}s": word for word in PERIODS}


def words_of(name: str) -> frozenset[str]:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    split = (found.groups() if (found := _COMPOUND.fullmatch(word)) else [word] for word in words)
    return frozenset(_PLURALS.get(part, part) for parts in split for part in parts)
