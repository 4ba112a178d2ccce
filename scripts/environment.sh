# environment FOLDER REQUIREMENT...: makes a virtual environment and installs into it.
environment() {
  local folder=$1
  shift
  [ -x "$folder/bin/python" ] || python3 -m venv "$folder"
  [ -x "$folder/bin/uv" ] || "$folder/bin/python" -m pip install --quiet --disable-pip-version-check uv
  "$folder/bin/uv" pip install --quiet --python "$folder/bin/python" "$@"
  # Without cached bytecode, every process that a test starts spends seconds compiling CrewAI.
  unset PYTHONDONTWRITEBYTECODE
}
