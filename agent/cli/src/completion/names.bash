# The names come quoted for bash, and are only ever copied: `compgen -W` would expand them.
_hostler() {
    local names
    if ! names=$(command hostler completions bash --names-for="${COMP_LINE:0:COMP_POINT}" 2>/dev/null); then
        _hostler_commands_and_flags "$@"
        return
    fi
    # With no name to offer, files are no answer either.
    compopt +o default +o bashdefault 2>/dev/null
    COMPREPLY=()
    local name
    while IFS= read -r name; do
        [[ -z $name ]] || COMPREPLY+=("$name")
    done <<<"$names"
}
