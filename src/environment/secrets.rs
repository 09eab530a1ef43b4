//! Masks the secrets in a command line, which would otherwise reach traces, reports, pages and CI logs.
//!
//! A secret is recognised by the name in front of it, by its place in a URL, by the form that its issuer gives it, or
//! by the option of a well-known program. Masking a line twice changes nothing more.

/// What stands in the place of a secret.
const MASK: &str = "***";

/// A name that ends in one of these is a secret's, as `PGPASSWORD` and `--authtoken` are.
const NAME_ENDINGS: [&str; 17] = [
    "password",
    "passwd",
    "passphrase",
    "passcode",
    "requirepass",
    "storepass",
    "keypass",
    "masterauth",
    "secret",
    "token",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "signature",
    "passin",
    "passout",
];
/// These mark a secret only as a name's whole last word, so that `--bypass` and `--oauth` stay.
const LAST_WORDS: [&str; 6] = ["pass", "pw", "pwd", "auth", "sig", "jwt"];
/// Keys of these kinds are secret even where `key` is not a word of its own, as in `--apikey`.
const SECRET_KEYS: [&str; 10] =
    ["api", "access", "account", "auth", "encryption", "license", "master", "private", "secret", "signing"];
/// Any key that is a word of its own is taken for a secret, as in `--wandb_key`, unless it is of one of these kinds.
const PLAIN_KEYS: [&str; 8] = ["cache", "foreign", "group", "hash", "partition", "primary", "public", "sort"];
/// How well-known services begin their tokens.
const TOKEN_PREFIXES: [&str; 13] =
    ["ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "hf_", "sk-", "xoxb-", "xoxp-", "AKIA", "ASIA", "eyJ"];
/// The length of the shortest token with one of those prefixes.
const TOKEN_BYTES: usize = 20;
/// Programs whose option for a password does not say so.
const SHORT_OPTIONS: [(&str, &str); 9] = [
    ("curl", "-u"),
    ("curl", "--user"),
    ("ipmitool", "-P"),
    ("mariadb", "-p"),
    ("mongosh", "-p"),
    ("mysql", "-p"),
    ("mysqldump", "-p"),
    ("redis-cli", "-a"),
    ("sshpass", "-p"),
];

/// The words of a command line, with `***` in the place of each secret.
pub fn mask<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut context = Context::default();
    words.into_iter().map(|word| context.mask_word(word)).collect()
}

/// What earlier words say about the next.
#[derive(Default)]
struct Context {
    /// The options that take a password, of the programs named so far.
    short_options: Vec<&'static str>,
    next_is_secret: bool,
}

impl Context {
    fn mask_word(&mut self, word: &str) -> String {
        if std::mem::take(&mut self.next_is_secret) && !word.starts_with("--") {
            return MASK.to_owned();
        }
        let file_name = word.rsplit('/').next().unwrap_or(word);
        let of_program = SHORT_OPTIONS.iter().filter(|(program, _)| *program == file_name);
        self.short_options.extend(of_program.map(|&(_, option)| option));
        if let Some(option) = self.short_options.iter().find(|&&option| word.starts_with(option)) {
            match &word[option.len()..] {
                "" => self.next_is_secret = true,
                value if value.starts_with('=') => return format!("{option}={MASK}"),
                _ if !option.starts_with("--") => return format!("{option}{MASK}"),
                _ => {}
            }
        }
        // A name may also stand without a dash, as in LAMMPS's `-var password X`.
        let is_name = word.starts_with('-') || word.to_ascii_lowercase().ends_with("password");
        self.next_is_secret |= is_name && word.chars().all(is_name_character) && names_a_secret(word);
        let masked = mask_tokens(&mask_urls(&mask_values(word)));
        if masked.contains(char::is_whitespace) { mask_script(&masked) } else { masked }
    }
}

/// A word with spaces may be a command line itself, as after `sh -c`.
fn mask_script(mut script: &str) -> String {
    let (mut context, mut masked) = (Context::default(), String::new());
    while !script.is_empty() {
        let start = script.len() - script.trim_start().len();
        let rest = &script[start..];
        let quoted = quoted_length(rest).filter(|_| context.next_is_secret);
        let end = start + quoted.or_else(|| rest.find(char::is_whitespace)).unwrap_or(rest.len());
        masked += &script[..start];
        if start < end {
            masked += &context.mask_word(&script[start..end]);
        }
        script = &script[end..];
    }
    masked
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let last_word = name.rsplit(['-', '_', '.']).next().unwrap_or_default();
    let is_secret_key = name.strip_suffix("key").is_some_and(|before| {
        let kind = before.trim_end_matches(['-', '_', '.']);
        let is_among = |kinds: &[&str]| kinds.iter().any(|known| kind.ends_with(known));
        if last_word == "key" { !is_among(&PLAIN_KEYS) } else { is_among(&SECRET_KEYS) }
    });
    let is_secret = NAME_ENDINGS.iter().any(|ending| name.ends_with(ending)) || LAST_WORDS.contains(&last_word);
    (is_secret || is_secret_key) && !name.starts_with("--no-")
}

/// The length of the quoted text that this starts with, quotes included. An unclosed quote takes all the rest.
fn quoted_length(text: &str) -> Option<usize> {
    let quote = text.chars().next().filter(|first| "'\"".contains(*first))?;
    Some(text[1..].find(quote).map_or(text.len(), |end| end + 2))
}

/// Masks the values in `name=value`, `name: value` and `"name": "value"`.
fn mask_values(word: &str) -> String {
    let (mut masked, mut rest) = (String::new(), word);
    while let Some(at) = rest.find(['=', ':']) {
        let before = rest[..at].trim_end_matches(['"', '\'', ' ']);
        let name = &before[before.trim_end_matches(is_name_character).len()..];
        let value = rest[at + 1..].trim_start_matches(' ');
        // The value of an option such as `--password=` is the rest of its word, whatever that holds.
        let is_option = masked.is_empty() && name.len() == at && name.starts_with('-');
        let is_header = rest[at..].starts_with(": ");
        // In `https://token:x@host`, the name is a user's.
        let is_user = before[..before.len() - name.len()].ends_with("//");
        masked += &rest[..rest.len() - value.len()];
        rest = value;
        if names_a_secret(name) && !is_user && !value.is_empty() {
            let quoted = quoted_length(value).filter(|_| !is_option);
            let end = match quoted {
                _ if is_option => None,
                None if is_header => value.find(['"', '\'', '\n']),
                None if word.contains(char::is_whitespace) => value.find(char::is_whitespace),
                None if word.contains("://") => value.find('&'),
                length => length,
            };
            let quote = quoted.map_or("", |_| &value[..1]);
            masked += &format!("{quote}{MASK}{quote}");
            rest = &value[end.unwrap_or(value.len())..];
        }
    }
    masked + rest
}

/// Masks the password in `scheme://user:password@host`.
fn mask_urls(word: &str) -> String {
    let mask_part = |part: &str| {
        let url = &part[..part.find(char::is_whitespace).unwrap_or(part.len())];
        if let Some((user, _)) = url.split_once('@')
            && user.len() >= TOKEN_BYTES
            && user.chars().all(is_name_character)
        {
            // A token stands in the place of the user.
            return Some(format!("{MASK}{}", &part[user.len()..]));
        }
        // People type `@` and `/` in passwords without escaping them, so the password runs to the last `@`.
        let (user, _) = url.split_once(':').filter(|(user, _)| !user.contains('/'))?;
        let host = url.rfind('@').filter(|&at| at > user.len())?;
        Some(format!("{user}:{MASK}{}", &part[host..]))
    };
    // Oracle writes `user/password@host`.
    if let Some((start, login)) = word.split_once("jdbc:oracle:")
        && let Some((user, rest)) = login.split_once('/').filter(|(user, _)| !user.contains('@'))
        && let Some(host) = rest.rfind('@')
    {
        return format!("{start}jdbc:oracle:{user}/{MASK}{}", &rest[host..]);
    }
    let mut parts = word.split("://");
    let scheme = parts.next().unwrap_or_default().to_owned();
    parts.fold(scheme, |masked, part| masked + "://" + &mask_part(part).unwrap_or_else(|| part.to_owned()))
}

fn mask_tokens(word: &str) -> String {
    let is_token = |run: &str| {
        // A file such as `hf_energy_of_benzene.inp` has no capitals.
        run.len() >= TOKEN_BYTES
            && TOKEN_PREFIXES.iter().any(|prefix| run.starts_with(prefix))
            && run.contains(|character: char| character.is_ascii_uppercase())
            && (run.starts_with("eyJ") || !run.contains('.'))
    };
    let pieces = word.split_inclusive(|character| !is_name_character(character));
    pieces.fold(String::new(), |masked, piece| {
        let run = piece.trim_end_matches(|character| !is_name_character(character));
        masked + if is_token(run) { MASK } else { run } + &piece[run.len()..]
    })
}
