//! The functions that a rule has besides CEL's own. docs/rule-reference.md describes them.

use cel::common::types::{CelBool, CelInt, CelList, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, FunctionContext};
use hostler_sdk::{Size, Span};
use jiff::tz::TimeZoneDatabase;
use jiff::{Timestamp, ZonedDateTime};

use crate::facts::{Group, Value, text_of};

pub const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

type Outcome = Result<Value, ExecutionError>;
type Function = fn(&FunctionContext) -> Outcome;
type BoxedFunction =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Result<CowVal<'b, 'v>, ExecutionError> + Send + Sync>;

const FUNCTIONS: [(&str, Function); 10] = [
    ("label", label),
    ("matches", matches),
    ("sum", sum),
    ("quantity", quantity),
    ("duration", duration),
    ("age", age),
    ("weekday", weekday),
    ("hour", hour),
    ("clock", clock),
    ("date", date),
];

pub fn is_ours(name: &str) -> bool {
    FUNCTIONS.iter().any(|(ours, _)| *ours == name)
}

pub fn add_to(context: &mut Context) {
    for (name, function) in FUNCTIONS {
        let boxed: BoxedFunction = Box::new(move |call| Ok(CowVal::Owned(function(call)?)));
        context
            .add_function(name, boxed)
            .expect("CEL has no function of that name");
    }
}

/// The value before the dot, if there is one, and those between the brackets.
fn arguments<'a, const N: usize>(call: &'a FunctionContext) -> Option<[&'a dyn Val; N]> {
    let all: Vec<&dyn Val> = call
        .this
        .iter()
        .chain(&call.args)
        .map(|value| value.as_ref() as _)
        .collect();
    all.try_into().ok()
}

fn wrong_arguments(call: &FunctionContext) -> ExecutionError {
    let all = call.this.iter().chain(&call.args);
    ExecutionError::no_such_overload(call.name, all.map(|value| value.get_type().name().to_owned()).collect())
}

fn only_text<'a>(call: &'a FunctionContext) -> Result<&'a str, ExecutionError> {
    let text = arguments(call).and_then(|[only]| text_of(only));
    text.ok_or_else(|| wrong_arguments(call))
}

fn number_of(value: &dyn Val) -> Option<i64> {
    value.downcast_ref::<CelInt>().map(|number| *number.inner())
}

fn number(call: &FunctionContext, number: i128) -> Outcome {
    let number = i64::try_from(number).map_err(|_| call.error("the number is too large"))?;
    Ok(Box::new(CelInt::from(number)))
}

fn text(text: String) -> Outcome {
    Ok(Box::new(CelString::from(text)))
}

/// `label(KEY)` is `workspace.label(KEY)`.
fn label(call: &FunctionContext) -> Outcome {
    let own = call.ptx.get_variable("workspace");
    let (workspace, key) = if let Some([workspace, key]) = arguments(call) {
        (workspace, key)
    } else if let (Some([key]), Some(own)) = (arguments(call), &own) {
        (own.as_ref() as _, key)
    } else {
        return Err(wrong_arguments(call));
    };
    let workspace = workspace.downcast_ref::<Group>();
    let workspace = workspace.filter(|group| group.names().contains(&"labels") && text_of(key).is_some());
    let labels = workspace.ok_or_else(|| wrong_arguments(call))?.fact("labels").ok();
    let value = labels.and_then(|labels| Some(labels.as_indexer()?.get(key).ok()?.into_owned()));
    value.map_or_else(|| text(String::new()), Ok)
}

fn matches(call: &FunctionContext) -> Outcome {
    let texts = arguments(call).and_then(|[text, pattern]| text_of(text).zip(text_of(pattern)));
    let (text, pattern) = texts.ok_or_else(|| wrong_arguments(call))?;
    let pattern = regex_lite::Regex::new(pattern).map_err(|error| call.error(error))?;
    Ok(Box::new(CelBool::from(pattern.is_match(text))))
}

fn sum(call: &FunctionContext) -> Outcome {
    let list = arguments(call).and_then(|[only]| only.downcast_ref::<CelList>());
    let items = list.ok_or_else(|| wrong_arguments(call))?.inner().iter();
    let total: Option<i128> = items.map(|item| number_of(item.as_ref()).map(i128::from)).sum();
    let not_numbers = || ExecutionError::no_such_overload(call.name, vec!["a list of anything but int".to_owned()]);
    number(call, total.ok_or_else(not_numbers)?)
}

fn quantity(call: &FunctionContext) -> Outcome {
    let Size(bytes) = only_text(call)?.parse().map_err(|why| call.error(why))?;
    number(call, bytes.into())
}

fn duration(call: &FunctionContext) -> Outcome {
    let Span(millis) = only_text(call)?.parse().map_err(|why| call.error(why))?;
    number(call, millis.into())
}

/// Seconds since the Unix epoch.
fn time_of_request(call: &FunctionContext) -> Result<i64, ExecutionError> {
    let request = call.ptx.get_variable("request");
    let request = request.as_ref().and_then(|request| request.downcast_ref::<Group>());
    let time = request
        .ok_or_else(|| call.error("`request` is something else here"))?
        .fact("time")?;
    Ok(number_of(time.as_ref()).expect("a time is a number"))
}

fn age(call: &FunctionContext) -> Outcome {
    let instant = arguments(call).and_then(|[only]| number_of(only));
    let instant = instant.ok_or_else(|| wrong_arguments(call))?;
    let seconds = i128::from(time_of_request(call)?) - i128::from(instant);
    number(call, seconds * 1000)
}

fn local_time(call: &FunctionContext) -> Result<ZonedDateTime, ExecutionError> {
    let name = only_text(call)?;
    let no_zone = |_| {
        call.error(format!(
            "{name:?} is not a time zone such as \"Europe/Berlin\" or \"UTC\""
        ))
    };
    let zone = TimeZoneDatabase::bundled().get(name).map_err(no_zone)?;
    let time = Timestamp::from_second(time_of_request(call)?).map_err(|_| call.error("the time is out of range"))?;
    Ok(time.to_zoned_datetime(zone))
}

fn weekday(call: &FunctionContext) -> Outcome {
    let days_since_monday = local_time(call)?.weekday().to_monday_zero_offset();
    text(WEEKDAYS[days_since_monday as usize].to_owned())
}

fn hour(call: &FunctionContext) -> Outcome {
    number(call, local_time(call)?.hour().into())
}

fn clock(call: &FunctionContext) -> Outcome {
    let time = local_time(call)?;
    text(format!("{:02}:{:02}", time.hour(), time.minute()))
}

fn date(call: &FunctionContext) -> Outcome {
    let time = local_time(call)?;
    text(format!("{:04}-{:02}-{:02}", time.year(), time.month(), time.day()))
}
