"""A model that knows its pairs by heart gives them back under the default text handling.

python/checks/scripts.py does the same for nine languages, on longer sentences.
"""

import itertools

import pytest

import glat_fast

# Who, and what they do.
ENGLISH = ["The teacher", "My friend", "Anna", "The driver"], [
    "drinks water", "looks for an ATM", "has 3 million books", "was born in 1990",
    "lives in 50 m²", "is tired, but happy",
]  # fmt: skip
PARTS = {
    "zh": (["老师", "我的朋友", "安娜", "司机"], [
        "喝水。", "在找ATM。", "有300万本书。", "生于1990年。", "住在50 m²的房子里。",
        "很累，但是很开心。",
    ]),
    "th": (["ครู", "เพื่อนของฉัน", "แอนนา", "คนขับรถ"], [
        "ดื่มน้ำ", "กำลังหาตู้ ATM", "มีหนังสือ 3 ล้านเล่ม", "เกิดในปี พ.ศ. 2533", "อยู่ในห้อง 50 m²",
        "เหนื่อย แต่มีความสุข",
    ]),
}  # fmt: skip
TINY = {"arch": "at", "width": 32, "heads": 2, "encoder_layers": 1, "decoder_layers": 1}
TINY |= {"steps": 120, "lr": 0.02, "dropout": 0, "precision": "fp32", "threads": 1}


@pytest.mark.parametrize("way", ["en-zh", "zh-en", "en-th", "th-en"])
def test_pairs_that_are_known_by_heart_come_back(tmp_path, way):
    texts = {code: [*map("".join, itertools.product(*parts))] for code, parts in PARTS.items()}
    texts["en"] = [f"{who} {does}." for who, does in itertools.product(*ENGLISH)]
    sources, targets = (texts[code] for code in way.split("-"))
    pairs = tmp_path / "pairs.tsv"
    pairs.write_text("".join(map("{}\t{}\n".format, sources, targets)), "utf-8")
    model = glat_fast.train(src=pairs, out=tmp_path / "model", vocab_size=120, **TINY)
    translator = glat_fast.Translator.load(model, "cpu", "fp32")
    assert f"{translator.model.config.language}-{translator.model.config.target_language}" == way
    assert translator.translate(sources, split=False, protect=False) == targets
    assert translator.translate(sources) == targets
    if "zh" in way:
        gaps = ["" if code == "zh" else " " for code in way.split("-")]
        assert translator.translate([gaps[0].join(sources[:2])]) == [gaps[1].join(targets[:2])]
