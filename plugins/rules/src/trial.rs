//! Tries a condition on sample facts, to find its mistakes before it meets an operation.
//!
//! CEL skips the right side of `false && x`, so the trial evaluates every node by itself.

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, SelectExpr, operators};
use cel::common::types::{CelBool, CelList, CelMap, CelNull, CelString, Kind};
use cel::common::value::Val;
use cel::parser::Expression;
use cel::{Context, ExecutionError};

use crate::condition::{self, Mistake, mistake, written_text};
use crate::facts::{self, Group, Value};
use crate::rule::Rule;
use crate::{comparisons, untold};

/// `None` stands for a value that the samples do not give, such as `int(label("cpus"))`. Nothing is said against it.
type Tried = Result<Option<Value>, Mistake>;

pub fn run(condition: &Expression, rule: &Rule) -> Result<(), Mistake> {
    let variables = facts::variables(rule.hook, None);
    let mut trial = Trial {
        rule,
        groups: variables.iter().map(|(name, _)| *name).collect(),
        context: condition::context(condition, variables),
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
        let fact = group.fact(field).map_err(|_| {
            let (group, names) = (group.path(), group.names().join(", "));
            format!("`{group}` has no fact `{field}`; its facts are {names}")
        })?;
        untold::check(self.rule.hook, group.path(), field)?;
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
            // As a fact's sample is its name, so is that of these functions.
            (name @ ("weekday" | "clock" | "date"), _) => {
                self.evaluate(node, call)?;
                Ok(Some(Box::new(CelString::from(format!("{name}()")))))
            }
            _ => self.evaluate(node, call),
        }
    }

    /// Has CEL make the call, on the samples of its operands.
    fn evaluate(&mut self, node: &Expression, call: &'a CallExpr) -> Tried {
        let nodes: Vec<&Expression> = call.target.as_deref().into_iter().chain(&call.args).collect();
        let samples = self.values(nodes.iter().copied())?;
        let has_samples = samples.is_some();
        // Even without them, the call shows whether there is such a function.
        let values = samples.unwrap_or_else(|| vec![Box::new(CelNull) as Value; nodes.len()]);
        if has_samples {
            comparisons::check(self.rule, node, call, &values)?;
        }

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
            Ok(value) => Ok(has_samples.then(|| value.into_owned())),
            Err(error @ ExecutionError::UndeclaredReference(_)) => Err(mistake(node, condition::describe(&error))),
            Err(error) if has_samples && fails_on_any_facts(&error, call) => {
                Err(mistake(node, condition::describe(&error)))
            }
            Err(_) => Ok(None),
        }
    }
}

fn any_truth() -> Option<Value> {
    Some(Box::new(CelBool::from(true)))
}

fn is_quantity(node: &Expression) -> bool {
    written_text(node).is_some_and(|text| text.parse::<hostler_sdk::Size>().is_ok())
}

/// Any other error, such as a division by zero, may be the samples' fault.
fn fails_on_any_facts(error: &ExecutionError, call: &CallExpr) -> bool {
    match error {
        ExecutionError::NoSuchOverload(_)
        | ExecutionError::UnexpectedType { .. }
        | ExecutionError::UnsupportedBinaryOperator(..)
        | ExecutionError::ValuesNotComparable(..) => true,
        ExecutionError::FunctionError { .. } => call.args.last().and_then(written_text).is_some(),
        _ => false,
    }
}
