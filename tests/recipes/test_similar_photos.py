import numpy as np
import pytest

from recipes import similar_photos


def test_codes_find_the_other_photos_of_a_scene(tmp_path, capsys):
    rng = np.random.default_rng(0)
    vectors = 5 + rng.normal(size=(20, 1, 60)) + rng.normal(0, 0.1, (20, 4, 60))
    vectors = (vectors / np.linalg.norm(vectors, axis=2, keepdims=True)).reshape(80, 60)
    paths = [f"{scene}/{n}.jpg" for scene in range(20) for n in range(4)]
    np.savez(tmp_path / "v.npz", paths=paths, vectors=vectors.astype("float32"))

    def lines(flags):
        similar_photos.main([str(tmp_path / "v.npz"), "--bits", "256", *flags.split()])
        return capsys.readouterr().out.splitlines()

    found = {line.split("\t")[0] for line in lines("--top 3 --shortlist 5 --like ./7/1.jpg")}
    assert found == {"7/0.jpg", "7/2.jpg", "7/3.jpg"}
    # Past a photo's own scene, the neighbours are faint, and the codes alone miss some.
    exact, codes, again = (float(line.split("|")[2]) for line in lines("--shortlist 30")[2:5])
    assert 30 < codes < again <= exact == 100
    with pytest.raises(SystemExit):
        lines("--like other.jpg")
    assert "other.jpg is not among the paths" in capsys.readouterr().err
