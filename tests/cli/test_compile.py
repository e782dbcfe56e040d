import gc

from nextpatient.engine import compiler


def test_no_job_compiles_anything_after_compile(command, root, tmp_path, monkeypatch):
    assert command("compile").code == 0
    from nextpatient.engine import machine

    kernels = [each for each in gc.get_objects() if type(each) is compiler.Kernel]
    functions = {kernel._source[0] for kernel in kernels if kernel._variants}
    own = {k._source[0] for k in kernels if k._source[0].__module__.startswith("nextpatient")}
    assert own <= functions

    monkeypatch.setattr(compiler, "mode", "compiled")
    compiled = machine._compile.cache_info().currsize
    job = root / "streams/cd4.csv", "--config", root / "configs/cd4.toml"
    for arguments in (
        ["replay", *job, "--monitor", "--store", tmp_path / "lab.db"],
        ["replay", root / "streams/sedimentation.hl7", "--half-life", 20, "--monitor"],
        ["check", *job],
    ):
        assert command(*arguments).code < 2
    assert machine._compile.cache_info().currsize == compiled
