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


def _or_unspaced(words: re.Pattern[str], pattern: str) -> re.Pattern[str]:
    """Also match `pattern` anywhere, as in the languages that put no space between words."""
    return re.compile(f"{words.pattern}|{pattern}", re.IGNORECASE)


def _weighting(digit: int) -> re.Pattern[str]:
    start = rf"(?:{_START}|(?<=ax|ce)|(?<=sag|cor|tra|pre)|(?<=post)|(?<=(?<![a-z])[cdemrsv]))"
    ending = r"(?:weighted|wi(?![a-z])|w(?!ith|/?o(?![a-z])))?"
    return re.compile(rf"{start}[t\u0442]{digit}(?!(?![23]d)\d){ending}", re.IGNORECASE)


_T1, _T2 = _weighting(1), _weighting(2)
_FLAIR = re.compile(
    rf"flair|{_words('fla', 't2f', f'dark{_GAP}fluid', 'da-fl', 'флаир').pattern}|フレア|水抑制|压水|黑水",
    re.IGNORECASE,
)
_T1_PULSES = _words(rf"(?:me)?mp2?{_GAP}rage", "(?:ir)?f?spgr", "bravo", "tfe", r"tfl", "vibe", "lava", "thrive")
_FAST_SPIN_ECHO = _words("(?:fr)?fse", "tse")
_GRADIENT_ECHO = _words("gre?", "ffe", "fe", "eg", "fl2d", "flash", "mpgr", r"grad(?:ient)?e?")

_AGENT = (
    r"contrast[eo]?|kontrast(?:mittel|em|u|l[iı])?|contr|gadolini(?:um|o)|gado?|gd|km|mdc|cte|ce|inj|inje[ck]tion"  # noqa: RUF001
    r"|inject[eé]e?|dotarem|gadovist|gadavist|magnevist|multihance|prohance|omniscan|clariscan|enhanced|контраст(?:ом|а)?|ку"  # noqa: RUF001
)
_AGENT += r"|gadol[ií]nio|gd-?dtpa|gadobutrol|gadoter(?:ate|ic|idol)|elucirem|vueway|civ|(?<!\d)(?<!\d )cm"
_NOT_CONTRAST = r"(?![-_. ]*(?:op|surg|treat|therap|rt(?![a-z])|rad|biops|resec|fos|proc|scan|sat|norm))"
_WITHOUT = r"without|w[/_]?o|non?|ohne|sans|sin|sem|senza|zonder|utan|uden|uten|bez|без"
_BEFORE = rf"(?:pr[eéä]|[oö]ncesi|before|voo?r|avant|antes|prima|f[öø]re?|p[rř]z?ed|до){_NOT_CONTRAST}"
_AFTER = rf"(?:post|p[oó]s|[ae]fter|nach|apr[eè]s|dopo|despu[eé]s|ap[oó]s|sonras[iı]|после){_NOT_CONTRAST}"  # noqa: RUF001
_WITH = rf"(?:{_AFTER}|with|mit|avec|con|com|met|med|m\.|po|na|z)"
_FILLER = rf"{_GAP}(?:(?:de|di|del|du|iv|i\.v\.){_GAP})?"
_CJK_CONTRAST = "增强|增強|强化|造影|조영"
_PLAIN = re.compile(
    _words(
        rf"(?:{_WITHOUT}|{_BEFORE}|s/|un){_FILLER}(?:{_AGENT}|c|k|iv|cont?)",
        rf"{_BEFORE}|nati(?:ve?|ef|vo)|plain|kontrasts[iı]z|t1n",  # noqa: RUF001
        rf"(?:{_WITHOUT})(?=[\W_]*$)|without(?!{_GAP}f)|w[/_]?o(?!{_GAP}f)",
        rf"(?:{_AGENT}|(?<![a-z])c)-(?![a-z0-9])|s/c|(?:{_AGENT}){_GAP}[oö]ncesi",
    ).pattern
    + rf"|(?<![a-z0-9])-(?:{_AGENT}|c)(?![a-z])|平扫|平掃|単純|单纯|非造影|(?:{_CJK_CONTRAST}) ?[前전]",
    re.IGNORECASE,
)
_ENHANCED = re.compile(
    _words(
        rf"(?:{_WITH}{_FILLER})?(?:{_AGENT})", rf"{_WITH}{_GAP}(?:k|iv|cont?)|w[/ ]+cont?", "c?t1ce?|c(?=t1)"
    ).pattern
    + rf"|\+ ?(?:[ck]|iv)(?![a-z])|(?<![a-z])[ck] ?\+|{_CJK_CONTRAST}",
    re.IGNORECASE,
)
_LATER = _words(_AFTER, "c/c")
# These may be a surname or mean something else, so they are never shown, and the voxels still have their say.
_LIKELY_PLAIN = _words(r"simples?|blanco|basale?|nat|bazal")
_SECOND_BEST = _words(r"orig|motion|moved|bewegt|boug[eé]|movido|mosso|art[ie]fa[ck]ts?")
_PERHAPS_ENHANCED = _words(_AFTER, r"(?<!-)c(?![-\d]|.?spine)", "c/c", "pg", r"(?:with|w/)(?=[\W_]*$)")
_EITHER_WAY = _words(r"w(?:ith)?[-_/& ]*(?:and|or)?[-_ ]*(?:w/?o|without)", r"w/?o[-_/& ]+w")

# What no word beside it can turn into an anatomical scan.
OTHER_KINDS = {
    "a localiser": _or_unspaced(
        _words(
            r"lo[ck]ali[sz](?:er|ador|ateur|[sz]?atore?)|loc|locator|scout|aahead|aascout|survey|smartbrain|rep[eé]rage",
            rf"pilot|topogram|scano(?:gram)?|(?:3|tri|three){_GAP}pl(?:ane|ans|anos)?|[uü]e?bersicht|[oö]versikt|centratura",
        ),
        "定位|位置決め",
    ),
    "a calibration": _words(
        r"calib(?:ration)?|kalibrierung|calibraci[oó]n",
        f"(?:asset|pure){_GAP}cal",
        f"ref{_GAP}scan",
        f"coil{_GAP}survey",
    ),
    "a field map": _words(rf"(?:field|b[01]){_GAP}map(?:ping)?", "fmap"),
    "a diffusion scan": _or_unspaced(
        _words(r"dwi|dti|dki|diff|dif+us(?:i[oó]ne?|ie|jon|[aã]o)|dyfuzja|dif[uü]zyon|e?adc|tracew?|tensor"),
        "[弥扩拡]散",
    ),
    "a perfusion scan": _or_unspaced(
        _words(r"perf|perfus(?:i[oó]ne?|ie|jon|[aã]o)|perf[uü]z(?:ja|yon)|pwi|dsc|dce|p?c?asl|r?cb[fv]"), "灌[注流]"
    ),
    "a functional scan": _words(r"bold|f(?:c)?mri|ep2d|epi"),
    "a susceptibility scan": _or_unspaced(
        _words(r"swip?|swan|ha?emo|heme|me2d|h[äé]mo|suscept(?:ibility)?|venobold|medic|merge|qsm"),
        rf"t2w?{_GAP}(?:star|\*|stern|[eé]toile|estrel+a|スター|星)|磁敏感|磁化率",
    ),
    "an angiogram": _words(r"tof|mra|mrv|angio(?:gra(?:m|phy|phie))?|twist|tricks|pca"),
    "a steady-state scan": _words(rf"fiesta|ciss|b{_GAP}[ft]fe|b?ssfp|tru(?:e{_GAP})?fi(?:sp)?"),
    "a projection": _words(r"mip|minip|vrt"),
    "a subtraction": _or_unspaced(
        _words(
            r"sub(?![-_]?\d|-\w)|subtr(?:a[ck](?:tion|ted|tie|sjon|cja)?|a[cç][aã]o)?|so?ustrac(?:tion|ci[oó]n)|sottrazione"
        ),
        "减影|差分|サブトラ",
    ),
    "the fat of a Dixon scan": re.compile(r"^(?:fat|outphase):|dixon.*[-_ ](?:f|fat|opp?)$", re.IGNORECASE),
    "a map": _words(rf"t[12]w?{_GAP}(?:map(?:ping)?|rho)", "inv[12]"),
    "a scan of another weighting": _words("stir|dir|psir|fgatir"),
    "a picture of the screen": _words("posdisp", f"screen{_GAP}(?:save|shot)"),
    "a scan of the spine": _or_unspaced(
        _words(r"[ctl]?spine|[hbl]ws|[ctl]wk|cervical[e]?|lumbar|thoracic|rachis|colu(?:m?na)|colonna"),
        "[颈頸頚胸腰]椎",
    ),
}
# These give way to a weighting, since they have other meanings beside one.
_PERHAPS_OTHER = _words(
    r"cal|rest(?:ing)?|task|fa|map|pdw?|b[01]|mrs|svs|csi|spectro(?:scopy)?|phase|reference|dynamic"
)
_REFORMAT = _or_unspaced(
    _words(r"reformat(?:ted|s|a[cç][aã]o)?|rfmt|re[ck]on?|mpr[-_ ]+(?:ax|tra|cor|sag)(?=[\W_]*$)"), "重建|再構成"
)
_SINGLE_SHOT = _words(r"haste|ssfse|ssh")
_REPEAT = _or_unspaced(_words(r"repeat(?:ed)?|rpt|redo|wdh|bis|r[eéi]p[eé]t(?:id[oa]|ut[oa])?|tekrar"), "再撮|重扫")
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
    second_best: bool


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
    if _LATER.search(text):
        return IMPLIED
    return HINTED if after or _ENHANCED.search(text) else -IMPLIED if _LIKELY_PLAIN.search(text) else 0.0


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
    marks = (bool(each.search(text)) for each in (_REFORMAT, _SINGLE_SHOT, _REPEAT, _SECOND_BEST))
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
