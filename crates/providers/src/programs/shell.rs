//! Telling a shell by its command line.

const SHELLS: [&str; 13] = [
    "sh", "ash", "bash", "csh", "dash", "elvish", "fish", "ksh", "mksh", "nu", "pwsh", "tcsh",
    "zsh",
];

pub fn base_name(word: &str) -> &str {
    // A login shell has a dash in front of its name.
    word.rsplit('/').next().unwrap_or(word).trim_start_matches('-')
}

pub fn is_shell(arguments: &[String]) -> bool {
    arguments.first().is_some_and(|program| SHELLS.contains(&base_name(program)))
}

/// A shell that runs what is typed to it, as opposed to a script or a `-c` command.
pub fn is_interactive_shell(arguments: &[String]) -> bool {
    const TAKE_A_VALUE: [&str; 6] = ["--rcfile", "--init-file", "-o", "+o", "-O", "+O"];
    let is_option = |pair: &[String]| {
        pair[1].starts_with(['-', '+']) || TAKE_A_VALUE.contains(&pair[0].as_str())
    };
    is_shell(arguments) && arguments.windows(2).all(is_option)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_is_interactive_unless_it_has_a_script() {
        let interactive = |line: &str| is_interactive_shell(&shlex::split(line).unwrap());
        for line in ["-bash", "/bin/sh -i", "bash --norc --noprofile", "bash --rcfile my.rc -i"] {
            assert!(interactive(line), "{line}");
        }
        for line in ["sh -c 'agent; true'", "bash agent.sh", "python3", "bashful"] {
            assert!(!interactive(line), "{line}");
        }
    }
}
