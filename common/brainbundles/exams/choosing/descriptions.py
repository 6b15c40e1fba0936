"""What a scanner's name for a series says. Its words may come in any order, and in many languages."""

from __future__ import annotations

import re
import unicodedata
from typing import NamedTuple

# In log odds that contrast was given: a word that can mean nothing else, one that seldom does, and a mere hint.
STATED, IMPLIED, HINTED = 9.0, 6.0, 1.5

_GAP = r"[-_. ]*"
_LETTER = "a-zà-ɏа-я"
_CAMEL = r"(?-i:(?<=[a-z])(?=[A-Z]))"
_START = rf"(?:(?<![{_LETTER}])|(?<=t[12]w)|(?<=flair)|(?<=[23]d)|{_CAMEL})"
_END = rf"(?:(?![{_LETTER}])|(?=t[12]|flair)|{_CAMEL})"


def _words(*patterns: str) -> re.Pattern[str]:
    """Match whole words, which may also be glued to a weighting, as in `T1POST`, or by their case, as in `postGad`."""
    return re.compile(rf"{_START}(?:{'|'.join(patterns)}){_END}", re.IGNORECASE)


def _weighting(digit: int) -> re.Pattern[str]:
    start = rf"(?:{_START}|(?<=ax|ce)|(?<=sag|cor|tra|pre)|(?<=post)|(?<=(?<![a-z])[cdemrsv]))"
    ending = r"(?:weighted|wi(?![a-z])|w(?!ith|/?o(?![a-z])))?"
    return re.compile(rf"{start}[t\u0442]{digit}(?!(?![23]d)\d){ending}", re.IGNORECASE)


_T1, _T2 = _weighting(1), _weighting(2)
_FLAIR = re.compile(rf"flair|{_words('fla', 't2f', f'dark{_GAP}fluid', 'da-fl', 'флаир').pattern}", re.IGNORECASE)
_T1_PULSES = _words(rf"(?:me)?mp2?{_GAP}rage", "(?:ir)?f?spgr", "bravo", "tfe", r"tfl", "vibe", "lava", "thrive")
_FAST_SPIN_ECHO = _words("(?:fr)?fse", "tse")
_GRADIENT_ECHO = _words("gre?", "ffe", "fe", "eg", "fl2d", "flash", "mpgr", r"grad(?:ient)?e?")

_AGENT = (
    r"contrast[eo]?|kontrast(?:mittel|em|u|l[iı])?|contr|gadolini(?:um|o)|gado?|gd|km|mdc|cte|ce|inj|inje[ck]tion"  # noqa: RUF001
    r"|inject[eé]e?|dotarem|gadovist|gadavist|magnevist|multihance|prohance|omniscan|clariscan|enhanced|контраст(?:ом|а)?|ку"  # noqa: RUF001
)
_NOT_CONTRAST = r"(?![-_. ]*(?:op|surg|treat|therap|rt(?![a-z])|rad|biops|resec|fos|proc|scan|sat|norm))"
_WITHOUT = r"without|w[/_]?o|non?|ohne|sans|sin|sem|senza|zonder|utan|uden|uten|bez|без"
_BEFORE = rf"(?:pr[eéä]|before|voo?r|avant|antes|prima|f[öø]re?|p[rř]z?ed|до){_NOT_CONTRAST}"
_AFTER = rf"(?:post|p[oó]s|[ae]fter|nach|apr[eè]s|dopo|после){_NOT_CONTRAST}"
_FILLER = rf"{_GAP}(?:(?:de|di|del|du|iv|i\.v\.){_GAP})?"
_CJK_CONTRAST = "增强|增強|造影|조영"
_PLAIN = re.compile(
    _words(
        rf"(?:{_WITHOUT}|{_BEFORE}|s/|un){_FILLER}(?:{_AGENT}|c)",
        rf"{_BEFORE}|nati(?:ve?|ef|vo)|plain|kontrasts[iı]z|t1n",  # noqa: RUF001
        rf"(?:{_WITHOUT})(?=[\W_]*$)|without(?!{_GAP}f)|w[/_]?o(?!{_GAP}f)",
        rf"(?:{_AGENT}|(?<![a-z])c)-(?![a-z0-9])|s/c",
    ).pattern
    + rf"|(?<![a-z0-9])-(?:{_AGENT}|c)(?![a-z])|平扫|平掃|単純|非造影|(?:{_CJK_CONTRAST}) ?[前전]",
    re.IGNORECASE,
)
_ENHANCED = re.compile(
    _words(rf"(?:(?:{_AFTER}|with|mit|avec|con|com|met|med){_FILLER})?(?:{_AGENT})", "c?t1ce?|c(?=t1)").pattern
    + rf"|\+ ?[ck](?![a-z])|(?<![a-z])[ck] ?\+|{_CJK_CONTRAST}",
    re.IGNORECASE,
)
_LATER = _words(_AFTER)
_PERHAPS_ENHANCED = _words(_AFTER, r"(?<!-)c(?![-\d]|.?spine)", "c/c", "pg", r"(?:with|w/)(?=[\W_]*$)")
_EITHER_WAY = _words(r"w(?:ith)?[-_/& ]*(?:and|or)?[-_ ]*(?:w/?o|without)", r"w/?o[-_/& ]+w")

# What no word beside it can turn into an anatomical scan.
OTHER_KINDS = {
    "a localiser": _words(
        r"locali[sz](?:er|ador|ateur|zatore)|loc|locator|scout|aahead|aascout|survey|smartbrain|rep[eé]rage|pilot",
        rf"topogram|scano(?:gram)?|(?:3|tri|three){_GAP}pl(?:ane)?",
    ),
    "a calibration": _words(
        r"calib(?:ration)?|kalibrierung|calibraci[oó]n",
        f"(?:asset|pure){_GAP}cal",
        f"ref{_GAP}scan",
        f"coil{_GAP}survey",
    ),
    "a field map": _words(rf"(?:field|b[01]){_GAP}map(?:ping)?", "fmap"),
    "a diffusion scan": _words(r"dwi|dti|dki|diff|dif+usi[oó]ne?|e?adc|tracew?|tensor"),
    "a perfusion scan": _words(r"perf|perfusi[oó]ne?|pwi|dsc|dce|p?c?asl|r?cb[fv]"),
    "a functional scan": _words(r"bold|f(?:c)?mri|ep2d|epi"),
    "a susceptibility scan": re.compile(
        _words(r"swip?|swan|ha?emo|h[äé]mo|suscept(?:ibility)?|venobold|medic|merge|qsm").pattern
        + rf"|t2w?{_GAP}(?:star|\*)",
        re.IGNORECASE,
    ),
    "an angiogram": _words(r"tof|mra|mrv|angio(?:gra(?:m|phy|phie))?|twist|tricks|pca"),
    "a steady-state scan": _words(rf"fiesta|ciss|b{_GAP}[ft]fe|b?ssfp|tru(?:e{_GAP})?fi(?:sp)?"),
    "a projection": _words(r"mip|minip|vrt"),
    "a subtraction": _words(r"sub(?![-_]?\d|-\w)|subtr(?:a[ck]tion|acted)?|soustraction|sottrazione"),
    "a map": _words(rf"t[12]w?{_GAP}(?:map(?:ping)?|rho)", "inv[12]"),
    "a scan of another weighting": _words("stir|dir|psir|fgatir"),
    "a picture of the screen": _words("posdisp", f"screen{_GAP}(?:save|shot)"),
    "a scan of the spine": _words(r"[ctl]?spine|[hbl]ws|cervical[e]?|lumbar|thoracic|rachis"),
}
# These give way to a weighting, since they have other meanings beside one.
_PERHAPS_OTHER = _words(
    r"cal|rest(?:ing)?|task|fa|map|pdw?|b[01]|mrs|svs|csi|spectro(?:scopy)?|phase|reference|dynamic"
)
_REFORMAT = _words(r"reformat(?:ted|s)?|rfmt|recon|mpr[-_ ]+(?:ax|tra|cor|sag)(?=[\W_]*$)")
_SINGLE_SHOT = _words(r"haste|ssfse|ssh")
_REPEAT = _words(r"repeat|rpt|redo|wdh|bis")
_HEAD = _words("brain|head")
_INVERSION = _words("tirm")
_NEUTRAL = _words(
    r"ax|axial[e]?|assiale|tra|trans|transvers(?:e|al)|sag|sagitt?al[e]?|cor|coronal[e]?|obl|[23]d|iso|isotropic",
    r"se|ir|tir|space|spc|cube|vista|blade|prop|propeller|multivane|mpr|uni|fs|fatsat|spir|fc|nd",
)
_VOCABULARY = (
    *(_T1, _T2, _FLAIR, _T1_PULSES, _FAST_SPIN_ECHO, _GRADIENT_ECHO, _PLAIN, _ENHANCED, _PERHAPS_ENHANCED),
    *(*OTHER_KINDS.values(), _PERHAPS_OTHER, _REFORMAT, _SINGLE_SHOT, _REPEAT, _HEAD, _INVERSION, _NEUTRAL),
)


class Description(NamedTuple):
    """`weighting` is "t1", "t2" or "flair", and `likely` the one to guess without it. `other` names another kind."""

    weighting: str | None
    likely: str | None
    other: str | None
    contrast: float
    reformat: bool
    single_shot: bool
    repeat: bool


def _may_be_negated(agent: re.Match[str]) -> bool:
    """Whether the bare name of an agent stands beside an unknown word, which could be "without" in some language."""
    text, unknown = agent.string, re.findall(r"[^\W\d_]{2,}", without_known_words(agent.string))
    beside = re.findall(r"([^\W\d_]+)[-_ ]*$", text[: agent.start()]) + re.findall(
        r"^[-_ ]*([^\W\d_]+)", text[agent.end() :]
    )
    return bool(re.fullmatch(_AGENT, agent[0], re.IGNORECASE) and set(beside) & set(unknown))


def contrast_odds(text: str) -> float:
    """Return the log odds that the words give for a contrast agent: negative for "pre", and 0 if they say nothing."""
    if _EITHER_WAY.search(text):  # the name of the whole protocol
        return 0.0
    rest, plain = _PLAIN.subn(" ", text)
    after = _PERHAPS_ENHANCED.search(rest)
    if plain:
        return 0.0 if after or _ENHANCED.search(rest) else -STATED
    if any(not _may_be_negated(match) for match in _ENHANCED.finditer(text)):
        return STATED
    return IMPLIED if _LATER.search(text) else HINTED if after or _ENHANCED.search(text) else 0.0


def names_an_agent(text: str) -> bool:
    """Whether the tag for the contrast agent holds one, and not a word for none."""
    none = re.fullmatch(r"n|n/?a|none|keine?s?|nein|aucun|off|anon\w*|removed|unknown", text.strip(), re.IGNORECASE)
    return bool(re.search(r"[^\W\d]|[1-9]", text)) and not none and contrast_odds(text) >= 0


def other_kind(text: str) -> str | None:
    kind = next((kind for kind, words in OTHER_KINDS.items() if words.search(text)), None)
    return None if kind == "a scan of the spine" and _HEAD.search(text) else kind


def describe(text: str) -> Description:
    text = unicodedata.normalize("NFKC", text)
    t1, t2 = (max((match.start() for match in each.finditer(text)), default=-1) for each in (_T1, _T2))
    weighting: str | None
    if _FLAIR.search(text) or (t2 >= 0 and _INVERSION.search(text)):
        weighting = "t1" if t1 > t2 else "flair"
    else:
        weighting = "t1" if t1 > t2 else "t2" if t2 >= 0 else "t1" if _T1_PULSES.search(text) else None
    other, contrast = other_kind(text), contrast_odds(text)
    if weighting == "t2" and _GRADIENT_ECHO.search(text):
        other = other or "a susceptibility scan"
    if not weighting and _PERHAPS_OTHER.search(text):
        other = other or "a scan of another kind"
    likely = "t1" if contrast == STATED else "t2" if _FAST_SPIN_ECHO.search(text) else None
    marks = (bool(each.search(text)) for each in (_REFORMAT, _SINGLE_SHOT, _REPEAT))
    return Description(weighting, likely, other, contrast, *marks)


def _spans(text: str) -> list[tuple[int, int]]:
    """Return where the known words lie, with those that touch as one."""
    spans: list[tuple[int, int]] = []
    for start, end in sorted(match.span() for words in _VOCABULARY for match in words.finditer(text)):
        if spans and re.fullmatch(r"[-_ ]?", text[spans[-1][1] : start]):
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return spans


def known_words(text: str) -> str:
    """Return only the words that are in this module. The rest of a description may name the patient."""
    text = unicodedata.normalize("NFKC", text)
    return " ".join(text[start:end] for start, end in _spans(text))


def without_known_words(text: str) -> str:
    for start, end in reversed(_spans(text)):
        text = f"{text[:start]} {text[end:]}"
    return text
