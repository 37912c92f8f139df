# bash completion for moestream, which knows its own commands and options.
_moestream() {
    local line typed=${COMP_WORDS[COMP_CWORD]} words=() word
    # bash makes three words of --io=pread.
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ $word == = ]] || words+=("$word")
    done
    [[ $typed == = ]] && typed=
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
        :files) compopt -o default ;;
        :folders) compopt -o dirnames ;;
        *) COMPREPLY+=("${line%%$'\t'*}") ;;
        esac
    done < <("${1/#\~/$HOME}" --complete "${words[@]}" "$typed" 2>/dev/null)
}
complete -F _moestream moestream
