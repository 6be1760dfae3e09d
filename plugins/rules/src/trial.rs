//! Tries a condition on sample facts, to find its mistakes before it meets an operation.
//!
//! CEL skips the right side of `false && x`, so the trial evaluates every node by itself. It also reports what CEL lets
//! pass, and what would make a rule that never applies: comparing a number with a text, or a fact with a misspelt word.

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, SelectExpr, operators};
use cel::common::types::{CelBool, CelList, CelMap, CelString, Kind};
use cel::common::value::Val;
use cel::parser::Expression;
use cel::{Context, ExecutionError};

use crate::condition;
use crate::facts::{self, Group, Value, text_of};
use crate::functions::WEEKDAYS;
use crate::rule::{Hook, Rule};

/// The sample of what `weekday()` gives.
const WEEKDAY: &str = "weekday()";
/// The facts that are known only at `admit`, in a group that every hook has.
const ONLY_AT_ADMIT: [&str; 3] = ["host.workspaces", "host.cpus", "host.memory"];

pub struct Mistake {
    pub node: u64,
    pub message: String,
}

fn mistake(node: &Expression, message: String) -> Mistake {
    Mistake { node: node.id, message }
}

/// `None` stands for a value that the samples do not give, such as `int(label("cpus"))`. Nothing is said against it.
type Tried = Result<Option<Value>, Mistake>;

pub fn run(condition: &Expression, rule: &Rule) -> Result<(), Mistake> {
    let variables = facts::variables(rule.hook, None);
    let mut trial = Trial {
        rule,
        groups: variables.iter().map(|(name, _)| *name).collect(),
        context: condition::context(variables),
        locals: Vec::new(),
    };
    trial.truth(condition)
}

struct Trial<'a> {
    rule: &'a Rule,
    groups: Vec<&'static str>,
    context: Context<'static, 'static>,
    /// The variables of the macros around the present node, the innermost last.
    locals: Vec<(&'a str, Option<Value>)>,
}

impl<'a> Trial<'a> {
    fn truth(&mut self, node: &'a Expression) -> Result<(), Mistake> {
        match self.value(node)? {
            Some(value) if value.get_type().kind() != Kind::Boolean => {
                let found = value.get_type().name();
                Err(mistake(
                    node,
                    format!("this is of type {found}, where true or false is needed"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn value(&mut self, node: &'a Expression) -> Tried {
        match &node.expr {
            Expr::Literal(literal) => Ok(Some(literal.to_val().into_owned())),
            Expr::Ident(name) => self.variable(node, name),
            Expr::Select(select) => self.select(node, select),
            Expr::Call(call) => self.call(node, call),
            Expr::Comprehension(comprehension) => self.comprehension(comprehension),
            Expr::List(list) => {
                let items = self.values(&list.elements)?;
                Ok(items.map(|items| Box::new(CelList::from(items)) as Value))
            }
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.values([&entry.key, &entry.value])?;
                    }
                }
                Ok(None)
            }
            Expr::Struct(_) | Expr::Unspecified => Err(mistake(node, "a rule has no message types".to_owned())),
        }
    }

    /// `None` unless the samples give them all.
    fn values(&mut self, nodes: impl IntoIterator<Item = &'a Expression>) -> Result<Option<Vec<Value>>, Mistake> {
        let tried: Result<Vec<_>, _> = nodes.into_iter().map(|node| self.value(node)).collect();
        Ok(tried?.into_iter().collect())
    }

    fn variable(&self, node: &Expression, name: &str) -> Tried {
        if let Some((_, value)) = self.locals.iter().rfind(|(local, _)| *local == name) {
            return Ok(value.clone());
        }
        let value = cel::Value::resolve_val(node, &self.context).map_err(|_| {
            let groups = self.groups.join(", ");
            mistake(
                node,
                format!("there is no `{name}`; at this hook the facts are under {groups}"),
            )
        })?;
        Ok(Some(value.into_owned()))
    }

    fn select(&mut self, node: &Expression, select: &'a SelectExpr) -> Tried {
        let value = match self.value(&select.operand)? {
            Some(operand) => self
                .field(operand.as_ref(), &select.field)
                .map_err(|why| mistake(node, why))?,
            None => None,
        };
        Ok(if select.test { any_truth() } else { value })
    }

    fn field(&self, operand: &dyn Val, field: &str) -> Result<Option<Value>, String> {
        if operand.downcast_ref::<CelMap>().is_some() {
            return Ok(Some(Box::new(CelString::from(field.to_owned()))));
        }
        let Some(group) = operand.downcast_ref::<Group>() else {
            return Err(format!(
                "a value of type {} has no `{field}`",
                operand.get_type().name()
            ));
        };
        let path = format!("{}.{field}", group.path());
        if self.rule.hook != Hook::Admit && ONLY_AT_ADMIT.contains(&path.as_str()) {
            return Err(format!("`{path}` is known only at the hook admit"));
        }
        let fact = group.fact(field).map_err(|_| {
            let (group, names) = (group.path(), group.names().join(", "));
            format!("`{group}` has no fact `{field}`; its facts are {names}")
        })?;
        Ok(Some(fact))
    }

    /// The body runs once, on the first item.
    fn comprehension(&mut self, comprehension: &'a ComprehensionExpr) -> Tried {
        let item = match self.value(&comprehension.iter_range)? {
            Some(range) => {
                let Some(items) = range.as_iterable() else {
                    let message = format!("a value of type {} has no items", range.get_type().name());
                    return Err(mistake(&comprehension.iter_range, message));
                };
                items.iter().next().map(|item| item.clone_as_boxed())
            }
            None => None,
        };
        let outer = self.locals.len();
        let start = self.value(&comprehension.accu_init)?;
        self.locals.push((&comprehension.iter_var, item));
        self.locals.push((&comprehension.accu_var, start));
        let end = self.value(&comprehension.loop_step)?;
        self.locals.push((&comprehension.accu_var, end));
        let result = self.value(&comprehension.result);
        self.locals.truncate(outer);
        result
    }

    fn call(&mut self, node: &Expression, call: &'a CallExpr) -> Tried {
        match (call.func_name.as_str(), &call.args[..]) {
            (operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT, operands) => {
                operands.iter().try_for_each(|operand| self.truth(operand))?;
                Ok(any_truth())
            }
            // `filter` is made of this, so the first branch is what keeps its sample item.
            (operators::CONDITIONAL, [condition, then, otherwise]) => {
                self.truth(condition)?;
                let value = self.value(then)?;
                self.value(otherwise)?;
                Ok(value)
            }
            ("size", [only]) if is_quantity(only) => {
                let message = "size() is the length of a text; for bytes write quantity()";
                Err(mistake(node, message.to_owned()))
            }
            ("weekday", _) => {
                self.evaluate(node, call)?;
                Ok(Some(Box::new(CelString::from(WEEKDAY))))
            }
            _ => self.evaluate(node, call),
        }
    }

    /// Has CEL make the call, on the samples of its operands.
    fn evaluate(&mut self, node: &Expression, call: &'a CallExpr) -> Tried {
        let Some(values) = self.values(call.target.as_deref().into_iter().chain(&call.args))? else {
            return Ok(None);
        };
        self.check_comparison(node, call, &values)?;

        let mut scope = self.context.new_inner_scope();
        let mut operands = Vec::new();
        for (index, value) in values.into_iter().enumerate() {
            let name = format!("@{index}");
            scope.add_variable_as_val(&name, value);
            operands.push(Expression {
                id: 0,
                expr: Expr::Ident(name),
            });
        }
        let expr = Expr::Call(CallExpr {
            func_name: call.func_name.clone(),
            target: call.target.is_some().then(|| Box::new(operands.remove(0))),
            args: operands,
        });
        match cel::Value::resolve_val(&Expression { id: 0, expr }, &scope) {
            Ok(value) => Ok(Some(value.into_owned())),
            Err(error) if fails_on_any_facts(&error, call) => Err(mistake(node, condition::describe(&error))),
            Err(_) => Ok(None),
        }
    }

    fn check_comparison(&self, node: &Expression, call: &CallExpr, values: &[Value]) -> Result<(), Mistake> {
        let ([left_node, right_node], [left, right]) = (&call.args[..], values) else {
            return Ok(());
        };
        let candidates = match call.func_name.as_str() {
            operators::EQUALS | operators::NOT_EQUALS => std::slice::from_ref(right),
            operators::IN => right.downcast_ref::<CelList>().map_or(&[][..], CelList::inner),
            _ => return Ok(()),
        };
        for candidate in candidates {
            if !can_be_equal(left.as_ref(), candidate.as_ref()) {
                let (one, other) = (left.get_type().name(), candidate.get_type().name());
                return Err(mistake(
                    node,
                    format!("values of type {one} and {other} cannot be compared"),
                ));
            }
            self.check_words(candidate.as_ref(), left_node)?;
        }
        self.check_words(left.as_ref(), right_node)
    }

    /// If `sample` is that of a fact with a fixed set of words, the texts that are written in `node` are among them.
    fn check_words(&self, sample: &dyn Val, node: &Expression) -> Result<(), Mistake> {
        let fact = text_of(sample).unwrap_or_default();
        let words: Vec<&str> = match self.rule.words.get(fact) {
            Some(words) => words.iter().map(String::as_str).collect(),
            None if fact == WEEKDAY => WEEKDAYS.to_vec(),
            None => return Ok(()),
        };
        match (&node.expr, written_text(node)) {
            (Expr::List(list), _) => list.elements.iter().try_for_each(|item| self.check_words(sample, item)),
            (_, Some(text)) if !words.contains(&text) => {
                let words = words.join(", ");
                Err(mistake(
                    node,
                    format!("`{fact}` is never {text:?}; it is one of {words}"),
                ))
            }
            _ => Ok(()),
        }
    }
}

fn any_truth() -> Option<Value> {
    Some(Box::new(CelBool::from(true)))
}

fn written_text(node: &Expression) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn is_quantity(node: &Expression) -> bool {
    written_text(node).is_some_and(|text| text.parse::<hostler_sdk::Size>().is_ok())
}

/// No fact is ever null, and groups of facts are compared by their facts.
fn can_be_equal(one: &dyn Val, other: &dyn Val) -> bool {
    let is_number = |value: &dyn Val| matches!(value.get_type().kind(), Kind::Int | Kind::UInt | Kind::Double);
    let is_alike = one.get_type().kind() == other.get_type().kind() && one.downcast_ref::<Group>().is_none();
    is_alike || (is_number(one) && is_number(other))
}

/// Any other error, such as a division by zero, may be the samples' fault.
fn fails_on_any_facts(error: &ExecutionError, call: &CallExpr) -> bool {
    match error {
        ExecutionError::UndeclaredReference(_)
        | ExecutionError::NoSuchOverload(_)
        | ExecutionError::UnexpectedType { .. }
        | ExecutionError::UnsupportedBinaryOperator(..)
        | ExecutionError::ValuesNotComparable(..) => true,
        ExecutionError::FunctionError { .. } => call.args.last().and_then(written_text).is_some(),
        _ => false,
    }
}
