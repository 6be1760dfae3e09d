# compadd quotes each name as it puts it on the line.
_hostler() {
    local output
    if ! output=$(command hostler completions zsh --names-for="${words[1,CURRENT-1]} ${words[CURRENT]}" 2>/dev/null); then
        _hostler_commands_and_flags "$@"
        return
    fi
    local -a names expl
    names=(${(f)output})
    _wanted workspaces expl workspace compadd -a names
}
