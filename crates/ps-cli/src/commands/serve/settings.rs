//! Generates a command-line flag for each of the server's [settings](ServerBuilder::settings).

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches, ValueHint};
use ps_coordinator::ServerBuilder;
use ps_coordinator::advanced::{Setting, ValueKind};

use crate::flags::seconds;

/// The values of the settings given on the command line, by setting name.
#[derive(Debug)]
pub(super) struct Settings(pub(super) BTreeMap<String, OsString>);

/// Formats `name` or `name=value` as a command-line flag.
pub(super) fn flag(setting: &str) -> String {
    format!("--{}", setting.replace('_', "-").replace('=', " "))
}

/// Builds the flags for one setting. A switch also gets a `--no-` flag, and whichever is given last wins.
fn flags(&Setting { name, doc, group, needs, kind, check }: &Setting) -> Vec<Arg> {
    let named = |id: String| {
        let flag = Arg::new(&id).long(id.replace('_', "-")).help_heading(group);
        needs.iter().filter(|need| !need.contains('=')).fold(flag, Arg::requires)
    };
    let (flag, off) =
        (named(name.into()).help(doc.trim().trim_end_matches('.')), format!("no_{name}"));
    let placeholder = match kind {
        ValueKind::Count => "N",
        ValueKind::Number => "X",
        ValueKind::Seconds => "SECONDS",
        ValueKind::Folder => "DIR",
        ValueKind::Optimizer => "NAME",
        ValueKind::Text(pattern) => pattern,
        ValueKind::Switch => {
            let pair = [flag.overrides_with(&off), named(off).help(format!("Turns --{name} off"))];
            return pair.map(|flag| flag.action(ArgAction::SetTrue)).into();
        }
    };
    let checked = move |text: OsString| {
        if kind == ValueKind::Seconds {
            seconds(&text.to_string_lossy())?;
        }
        check(&text).map(|()| text)
    };
    let hint = if kind == ValueKind::Folder { ValueHint::DirPath } else { ValueHint::Unknown };
    vec![
        flag.value_name(placeholder)
            .value_hint(hint)
            .value_parser(OsStringValueParser::new().try_map(checked)),
    ]
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(ServerBuilder::settings().flat_map(flags))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let given = |&Setting { name, kind, .. }: &Setting| {
            let text = if kind == ValueKind::Switch {
                let is_on = matches.get_flag(name);
                (is_on || matches.get_flag(&format!("no_{name}"))).then(|| is_on.to_string().into())
            } else {
                matches.get_one(name).cloned()
            };
            Some((name.into(), text?))
        };
        Ok(Self(ServerBuilder::settings().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|given| self.0.extend(given.0))
    }
}
