from tests.support.secret_samples import PASSWORD


def test_a_cases_id_holds_no_secret(project):
    project.write("c.csv", f"city,password\nOslo,{PASSWORD}\n")
    project.write("a.suite.yaml", "target: targets:forecast\ncases: c.csv\n")
    session = project.pytest("-v")
    assert session.outcomes == {"Oslo, [REDACTED]": "passed"}
    assert PASSWORD not in session.output


def test_a_secret_parameter_is_not_in_a_recordings_name(project):
    tests = f"""
        import pytest, targets

        @pytest.mark.crewtrace_replay
        @pytest.mark.parametrize("password", ["{PASSWORD}", "Badger17y"])
        def test_login(password):
            targets.forecast().kickoff({{"city": "Oslo" if password == "Badger17y" else "Rome"}})
    """
    project.write("test_a.py", tests)
    assert project.pytest("--crewtrace-record").code == 0
    names = sorted(file.name[:-12] for file in project.folder.glob("recordings/test_a/*.yaml"))
    assert names == ["test-login-redacted-0", "test-login-redacted-1"]
    assert project.pytest().code == 0 and project.events("model") == []
