//! Secrets in a command line are masked, and nothing else is.

use proptest::prelude::*;
use ranktrace_environment::secrets::mask;

/// A line's words are parted by `|`.
fn masked(line: &str) -> String {
    mask(line.split('|')).join("|")
}

#[test]
fn each_way_of_passing_a_secret_is_masked() {
    let cases = [
        ("app|--password=hunter 2&;x|-n|4", "app|--password=***|-n|4"),
        ("app|--db-password|hunter2|in.dat", "app|--db-password|***|in.dat"),
        ("app|-token|hunter2", "app|-token|***"),
        ("app|--api_key|hunter2|--apiKey=hunter2", "app|--api_key|***|--apiKey=***"),
        ("java|-Djavax.net.ssl.keyStorePassword=hunter2|Main", "java|-Djavax.net.ssl.keyStorePassword=***|Main"),
        ("env|PGPASSWORD=hunter2|AWS_SECRET_ACCESS_KEY=a/b+c|app", "env|PGPASSWORD=***|AWS_SECRET_ACCESS_KEY=***|app"),
        ("mpirun|-x|HF_TOKEN=hunter2|app", "mpirun|-x|HF_TOKEN=***|app"),
        ("app|--conf|fs.s3a.secret.key=hunter2", "app|--conf|fs.s3a.secret.key=***"),
        ("app|postgres://me:hunter2@db:5432/runs", "app|postgres://me:***@db:5432/runs"),
        ("app|--from=redis://:h@n/ter2@db/0", "app|--from=redis://:***@db/0"),
        ("app|https://x-access-token:hunter2@host/repo", "app|https://x-access-token:***@host/repo"),
        ("app|https://host/f?sig=hunter2&part=3", "app|https://host/f?sig=***&part=3"),
        ("app|host=db password=hunter2 user=me", "app|host=db password=*** user=me"),
        ("app|-H|Authorization: Bearer hunter2", "app|-H|Authorization: ***"),
        (r#"app|{"user": "me", "password": "hunter 2"}"#, r#"app|{"user": "me", "password": "***"}"#),
        ("sh|-c|app --password 'hunter 2' -n 4; app --token=x", "sh|-c|app --password *** -n 4; app --token=***"),
        ("/usr/bin/mysql|-uroot|-phunter2", "/usr/bin/mysql|-uroot|-p***"),
        ("app|--wandb_key|hunter2|-var|password|hunter2", "app|--wandb_key|***|-var|password|***"),
        ("app|https://0123456789abcdef0123456789abcdef@host/a", "app|https://***@host/a"),
        ("app|jdbc:oracle:thin:me/hunter2@db:1521/x", "app|jdbc:oracle:thin:me/***@db:1521/x"),
        ("sshpass|-p|hunter2|ssh", "sshpass|-p|***|ssh"),
        ("curl|--user=me:hunter2|--user-agent|x", "curl|--user=***|--user-agent|x"),
        ("redis-server|--requirepass|hunter2", "redis-server|--requirepass|***"),
        ("git|clone|https://ghp_AAAAAAAAAAAAAAAAAAAAAAAA@host/repo", "git|clone|https://***@host/repo"),
    ];
    for (line, expected) in cases {
        assert_eq!(masked(line), expected);
        assert_eq!(masked(expected), expected);
    }
}

#[test]
fn ordinary_arguments_stay() {
    let lines = [
        "lmp|-in|in.lj|-var|steps|400|-p|2x2",
        "app|--max-tokens|512|--tokenizer=bpe|--passes|3|--bypass|on|--sort-key|x|--monkey|y|--password-file|pw.txt",
        "app|--no-password|in.dat|--token|--verbose",
        "pw.x|-in|pw.in|hf_energy_of_benzene_dimer|hf_Energy_Of_Benzene.inp",
        "app|https://host:8080/data|ssh://me@host/path|me@host:path",
        "sh|-c|cd run && ./app  a=1 b:2 'x y' ",
    ];
    for line in lines {
        assert_eq!(masked(line), line);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_line_keeps_its_number_of_words(words in prop::collection::vec("(token|://|--|[=:@'\" é&a\n]){0,12}", 0..5)) {
        prop_assert_eq!(mask(words.iter().map(String::as_str)).len(), words.len());
    }
}
