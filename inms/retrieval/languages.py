"""Warns once if a pool's prompts are in a language that its embedder cannot read."""

import re
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np

from inms.errors import ModelError
from inms.runtime.failures import report, warn_once
from inms.text.templates import size_in_bytes
from inms.types import Vectors

MULTILINGUAL_EMBEDDER = "paraphrase-multilingual-MiniLM-L12-v2"
# One stray prompt among English ones is not worth a warning.
_RECENT_PROMPTS = 20
_MIN_FOREIGN_SHARE = 0.2
_READ_CHARS = 300

# Words in letters that are not Latin. A single one, such as a Greek letter, may be mathematics.
_OTHER_SCRIPT = re.compile(r"[^\W\d_\x00-\u02ff\u1e00-\u214f\U0001d400-\U0001d7ff]{2,}")
_LATIN_LETTER = re.compile(r"[a-zA-Z]")
# A word of prose, and not a part of a path, an option or an identifier.
_WORD = re.compile(r"(?<![^\s¿¡'’])[^\W\d_]+(?=[.,;:!?]*(?:\s|$)|['’])")
_ENGLISH = frozenset(
    """
    about and any are at be by can could did does find for from give has have how if into it my not of or please
    should show that the their there this to what when where which who why will with would you your
    """.split()  # noqa: SIM905
)
# The commonest words of other languages in the Latin script, less those that are common in English.
_FOREIGN = frozenset(
    """
    auf aus bei bitte das dem den der des die ein eine einen einer es für gibt habe ich im ist kann mein meine meinen
    mich mir mit nicht sich sie sind und viele vom von wann warum welche welcher welches wer werden wie wird wo zu zum
    al como con cuál cuáles cuando cuándo cuánto cuántos cómo de del dónde el en esta está hay la las lo los mi mis
    para pero por puedo que quiero quién qué se su tengo tiene un una y
    au avec ce combien dans du est et il je le les mon où pas pour pourquoi qu quel quelle quelles quels qui sont sur
    une vous
    che cosa da della di mio non perché posso quale sono è ao com em meu minha não os qual um uma você é
    een het hoe ik mijn niet op van voor waar wat zijn att det er hur hvad hvordan jag jeg och og på vad är
    czy jak jest mogę na nie się co jaký jsem bir bu için mı nasıl ne nedir ve apa bagaimana dan saya untuk yang
    có của không là tôi và
    """.split()  # noqa: SIM905
)

# Four sentences in each language. The second row rewords the first in English.
_TRANSLATIONS = (
    ("The dog is sleeping.", "I need money.", "It is raining today.", "The food tastes good."),
    ("A puppy takes a nap.", "We require cash.", "Wet weather, with showers.", "What a delicious meal."),
    ("Der Köter schläft.", "Ich brauche Geld.", "Heute regnet es.", "Das Essen schmeckt lecker."),
    ("El perro duerme.", "Necesito dinero.", "Hoy está lloviendo.", "La comida está rica."),
    ("狗在睡觉。", "我需要钱。", "今天在下雨。", "饭菜很好吃。"),
    ("Собака спит.", "Мне нужны деньги.", "Сегодня идёт дождь.", "Еда очень вкусная."),
)


class LanguageCheck:
    def __init__(self, name: str, embed: Callable[[Sequence[str]], Vectors]) -> None:
        self._name = name
        self._embed = embed
        self._recent: deque[bool] = deque(maxlen=_RECENT_PROMPTS)
        self._is_done = False

    def observe(self, prompts: Sequence[str]) -> None:
        if self._is_done or not prompts:
            return
        self._recent.extend([is_foreign(prompt) for prompt in prompts[-_RECENT_PROMPTS:]])
        if self._recent.count(True) < _MIN_FOREIGN_SHARE * len(self._recent):
            return
        self._is_done = True
        try:
            if reads_only_english(self._embed):
                warn_once(
                    f"INMS is given prompts that are not in English, which its embedder, {self._name}, cannot read "
                    "well: it will recall the wrong memories, and the local judge will accept unrelated answers. "
                    f'For a new pool, pass embedder="{MULTILINGUAL_EMBEDDER}". '
                    f"To convert this one, run: inms reembed {MULTILINGUAL_EMBEDDER}"
                )
        except ModelError as error:
            report("embedder", error)


def is_foreign(text: str) -> bool:
    """Whether the text is clearly not in English. A long one is read at both ends, where its question usually is."""
    if len(text) > 2 * _READ_CHARS:
        return is_foreign(text[:_READ_CHARS]) or is_foreign(text[-_READ_CHARS:])
    found = _WORD.findall(text)
    english = sum(word.lower() in _ENGLISH for word in found)
    if size_in_bytes("".join(_OTHER_SCRIPT.findall(text))) > len(_LATIN_LETTER.findall(text)):
        return english < 2
    # After the first word, a capital marks a name, as in "play La Vie en Rose".
    foreign = {word for word in [*map(str.lower, found[:1]), *found[1:]] if word in _FOREIGN}
    return len(foreign) >= 2 + 2 * english


def reads_only_english(embed: Callable[[Sequence[str]], Vectors]) -> bool:
    """Whether the model matches English sentences with their rewordings, but not with their translations."""
    vectors = embed([sentence for row in _TRANSLATIONS for sentence in row])
    by_language = vectors.reshape(len(_TRANSLATIONS), len(_TRANSLATIONS[0]), -1)
    # Each language's mean is removed, since some models put all texts of one language close together.
    english, *others = by_language - by_language.mean(axis=1, keepdims=True)
    reworded, *translated = (
        float(np.vecdot(english, other).sum() / (english**2).sum().clip(1e-9)) for other in others
    )
    return reworded > 0.25 and float(np.median(translated)) < reworded / 2
