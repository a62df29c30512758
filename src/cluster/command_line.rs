//! The programs that a container's command starts, and the arguments that each of them really gets.
//!
//! In `sh -c 'vllm serve m' --port=1`, vLLM does not get `--port`: the shell takes it as its own `$0`. This reads as
//! much of a shell's syntax as it takes to tell which program a word belongs to. `shlex` would give the words, but not
//! where one command ends and the next begins.

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "ksh"];
/// A script that repeats `$1` could otherwise fill the memory. The words past this are not read.
const MAX_BYTES: usize = 256 << 10;

/// One program's name and arguments.
pub type Program = Vec<String>;

#[derive(Debug, Default)]
pub struct CommandLine {
    pub programs: Vec<Program>,
    /// Whether they are started by a shell's script.
    pub is_script: bool,
}

impl CommandLine {
    /// `words` are a container's `command` and `args` together.
    pub fn new(words: Vec<String>) -> Self {
        let Some(place) = script_place(&words) else {
            return Self { programs: vec![words], is_script: false };
        };
        let parameters = &words[place + 1..];
        let expand = |word: &String| match word.trim_start_matches('$').trim_matches(['{', '}']) {
            _ if !word.starts_with('$') => None,
            "@" | "*" => Some(parameters.get(1..).unwrap_or_default()),
            name => {
                name.parse().ok().map(|number: usize| parameters.get(number..=number).unwrap_or_default())
            }
        };
        let (mut programs, mut bytes) = (Vec::new(), 0);
        for written in split(&words[place]) {
            let each = written.iter().flat_map(|word| expand(word).unwrap_or(std::slice::from_ref(word)));
            let fits = |word: &&String| {
                bytes += size_of::<String>() + word.len();
                bytes <= MAX_BYTES
            };
            programs.extend(
                Some(each.take_while(fits).cloned().collect()).filter(|words: &Program| !words.is_empty()),
            );
        }
        Self { programs, is_script: true }
    }

    /// The number that any of the programs gets for a flag, or that a variable holds, as in `ARGS="--size 16"`.
    pub fn number(&self, spellings: &[&str]) -> Option<u32> {
        let inner_words = |word: &String| -> Program {
            let words = word.split(|c: char| c.is_whitespace() || "=()".contains(c));
            words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
        };
        let mut lists = self.programs.iter().flatten().filter(|word| word.contains("--")).map(inner_words);
        let number = |program: &Program| flag(program, spellings)?.parse().ok();
        self.programs.iter().find_map(number).or_else(|| lists.find_map(|list| number(&list)))
    }
}

/// The value of a flag, written with `=` or as the next word, and with `-` or `_`. The last one counts.
pub fn flag<'a>(program: &'a [String], spellings: &[&str]) -> Option<&'a str> {
    program.iter().enumerate().rev().find_map(|(place, word)| {
        let (name, value) = word.split_once('=').map_or((&**word, None), |(name, value)| (name, Some(value)));
        let is_wanted = name.starts_with("--") && spellings.contains(&&*name.replace('_', "-"));
        value.or(program.get(place + 1).map(String::as_str)).filter(|_| is_wanted)
    })
}

/// A word without the folders before it.
pub fn base_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Where the script of `sh -c SCRIPT` is. With `-c` first, the shell is the image's entrypoint.
fn script_place(words: &[String]) -> Option<usize> {
    let runs_script = |word: &str| {
        let letters = word.strip_prefix('-').unwrap_or_default();
        letters.contains('c') && letters.chars().all(|c| c.is_ascii_alphabetic())
    };
    let shell = words.iter().position(|word| SHELLS.contains(&base_name(word)));
    let options = shell.map(|place| place + 1).or(runs_script(words.first()?).then_some(0))?;
    // The word after `-o` is an option's name, as in `-euo pipefail`.
    let is_option = |place: usize| {
        words[place].starts_with(['-', '+'])
            || place > options && words[place - 1].starts_with(['-', '+']) && words[place - 1].ends_with('o')
    };
    let script = (options..words.len()).find(|place| !is_option(*place))?;
    words[options..script].iter().any(|word| runs_script(word)).then_some(script)
}

/// A script's simple commands, without quotes and comments. `$(...)` and `NAME=(...)` stay inside their word.
fn split(script: &str) -> Vec<Program> {
    let (mut programs, mut program, mut word) = (Vec::new(), Program::new(), String::new());
    let (mut quote, mut depth, mut chars) = (None, 0_usize, script.chars().chain(['\n']).peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' if quote != Some('\'') => word.extend(chars.next().filter(|next| *next != '\n')),
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => word.push(c),
            '"' | '\'' => quote = Some(c),
            '#' if word.is_empty() => while chars.next_if(|next| *next != '\n').is_some() {},
            '(' if depth > 0 || word.ends_with(['$', '=']) => {
                depth += 1;
                word.push(c);
            }
            _ if depth > 0 => {
                depth -= usize::from(c == ')');
                word.push(c);
            }
            // `2>&1` and `&>log` redirect, and end no command.
            '&' if word.ends_with('>') || chars.peek() == Some(&'>') => word.push(c),
            ' ' | '\t' | '\r' | '\n' | ';' | '&' | '|' | '(' | ')' => {
                program.extend(Some(std::mem::take(&mut word)).filter(|word| !word.is_empty()));
                if !matches!(c, ' ' | '\t' | '\r') && !program.is_empty() {
                    programs.push(std::mem::take(&mut program));
                }
            }
            _ => word.push(c),
        }
    }
    programs
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// `show` stands for the engine, and prints its arguments.
    #[test]
    fn a_program_gets_the_arguments_that_a_real_shell_gives_it() {
        for (script, more) in [
            ("show a 'b c' \"d\"=e", &["--lost"][..]),
            ("show a \\\n  --b=1 # --c=2", &[]),
            ("true && show a#b 2>&1 --c | cat", &[]),
            ("show a\n--b=1 2>/dev/null", &[]),
            ("show a \"$@\"", &["--lost", "--kept", "1"]),
            ("show \"$0\" \"${2}\"; true --b", &["zero", "one", "two"]),
        ] {
            let script = format!("show() {{ printf '%s\\n' \"$@\"; }}\n{script}");
            let real = Command::new("sh").args(["-c", &script]).args(more).output().unwrap().stdout;
            let words = ["sh", "-c", &script].into_iter().chain(more.iter().copied()).map(str::to_owned);
            let line = CommandLine::new(words.collect());
            let ours = line.programs.iter().rfind(|program| program[0] == "show").unwrap();
            let ours: Vec<_> = ours[1..].iter().filter(|word| !word.contains('>')).collect();
            assert_eq!(ours, String::from_utf8(real).unwrap().lines().collect::<Vec<_>>(), "{script}");
        }
    }

    #[test]
    fn a_script_that_repeats_a_large_argument_stays_small() {
        let words = ["sh".into(), "-c".into(), "$1 $@;".repeat(10_000), "x".into(), "a".repeat(100_000)];
        let line = CommandLine::new(words.into());
        assert_eq!(line.programs.iter().flatten().map(String::len).sum::<usize>(), 200_000);
    }

    #[test]
    fn the_script_is_found_behind_any_options_and_wrappers() {
        for (words, place) in [
            ("/bin/bash -lc SCRIPT", Some(2)),
            ("tini -- bash -euo pipefail -c SCRIPT x", Some(6)),
            ("sh -c -e -- SCRIPT", Some(4)),
            ("-c SCRIPT", Some(1)),
            ("bash start.sh -c 4096", None),
            ("llama-server -c 4096", None),
            ("sh -c", None),
        ] {
            assert_eq!(
                script_place(&words.split(' ').map(str::to_owned).collect::<Vec<_>>()),
                place,
                "{words}"
            );
        }
    }
}
