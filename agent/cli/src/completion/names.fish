# fish quotes each name as it puts it on the line.
function __fish_hostler_find_names
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -g __fish_hostler_names (command hostler completions fish --names-for="$line" 2>/dev/null)
end
complete -c hostler -n __fish_hostler_find_names -f -a '$__fish_hostler_names'
