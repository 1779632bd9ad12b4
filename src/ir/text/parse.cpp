#include <algorithm>
#include <map>

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/text/literal_reader.h"

namespace temper::graph_text {
namespace {

Op find_op(std::string_view name) {
  for (const ScalarOpInfo& scalar : all_scalar_ops()) {
    if (scalar.name == name) return Map{.op = scalar.op};
  }
  std::optional<Op> op = Op::named(name);
  if (!op) fail(Code::kInvalidModel, "there is no operator {}", quote(name));
  return *op;
}

/// The lists of a `Window` that were left out mean stride and dilation 1, and no padding.
Op with_whole_window(const Op& op, const Values& operands) {
  if (operands.empty() || !(op.is<Conv>() || op.is<ConvTranspose>() || op.is<Pool>())) return op;
  const int spatial_rank = std::max(operands[0].rank() - 2, 0);
  return op.with_fields([&](std::string_view name, FieldRef field) {
    if (Ints** steps = std::get_if<Ints*>(&field); steps != nullptr && name != "kernel" && (*steps)->empty()) {
      (*steps)->assign(spatial_rank, 1);
    }
    if (Shape** pads = std::get_if<Shape*>(&field); pads != nullptr && (*pads)->empty()) (*pads)->resize(spatial_rank);
  });
}

/// Reads one graph. A subgraph has a parser of its own, and so its own names for values.
class GraphParser {
 public:
  GraphParser(Tokens& tokens, LiteralReader& literals) : tokens_(tokens), literals_(literals) {}

  Graph parse() {
    while (!tokens_.accept("return")) {
      if (!tokens_.accept(";")) statement();
    }
    if (!tokens_.peek().is("}") && !tokens_.peek().is(";") && tokens_.peek().kind != Token::Kind::kEnd) {
      do {
        output();
      } while (tokens_.accept(","));
    }
    tokens_.accept(";");
    return b_.finish();
  }

 private:
  /// `%1` and `"%1"` are different values, and only the second gives its name to a port.
  struct Name {
    std::string key;
    std::string port;
  };

  /// A bare number has no value until the type of the other operands is known.
  struct Argument {
    Value value;
    std::string number;
  };

  Name name() {
    if (tokens_.peek().kind == Token::Kind::kNumbered) return {std::string(tokens_.take().spelling), ""};
    const std::string written = tokens_.take_name();
    return {quote(written), written};
  }

  void define(const Name& name, Value value) {
    if (!values_.emplace(name.key, value).second) fail(Code::kInvalidModel, "{} is defined twice", name.key);
  }

  Value find(const Name& name) const {
    const auto found = values_.find(name.key);
    if (found == values_.end()) fail(Code::kInvalidModel, "{} is not defined", name.key);
    return found->second;
  }

  void statement() {
    const Token second = tokens_.peek_second();
    if (tokens_.peek().kind == Token::Kind::kEnd) tokens_.fail_expecting("\"return\"");
    if (second.is("(")) return tokens_.accept("check") ? check() : assignment({});
    if (second.kind != Token::Kind::kMark && tokens_.accept("symbol")) return literals_.declare_symbol();
    std::vector<Name> names = {name()};
    if (second.is(":") || second.is("as")) {
      const std::string port = tokens_.accept("as") ? tokens_.take_name() : names[0].port;
      tokens_.expect(":");
      return define(names[0], b_.input(port, literals_.type()));
    }
    while (tokens_.accept(",")) names.push_back(name());
    tokens_.expect("=");
    assignment(names);
  }

  void check() {
    tokens_.expect("(");
    ShapeCheck check{.must_be_zero = literals_.dim()};
    tokens_.expect(",");
    check.message = tokens_.take_name();
    while (tokens_.accept(",")) check.shown.push_back(literals_.dim());
    tokens_.expect(")");
    b_.require(std::move(check));
  }

  void assignment(const std::vector<Name>& names) {
    const size_t first_node = b_.graph().nodes.size();
    const Values results = tokens_.peek_second().is("(") ? call() : Values{expression()};
    if (results.size() != names.size()) {
      fail(Code::kInvalidModel, "{} names are given to {} results", names.size(), results.size());
    }
    for (size_t i = 0; i < names.size(); ++i) define(names[i], results[i]);
    if (!tokens_.peek_second().is("[") || !tokens_.accept("from")) return;
    std::vector<std::string> layers;
    tokens_.expect("[");
    tokens_.list_until("]", [&] { layers.push_back(tokens_.take_name()); });
    for (size_t i = first_node; i < b_.graph().nodes.size(); ++i) {
      const Node& node = b_.graph().nodes[i];
      if (!node.outputs.empty()) b_.credit_layers(Value(b_, node.outputs[0]), layers);
    }
  }

  void output() {
    std::string port = text("output{}", b_.graph().outputs.size());
    Value value;
    if (at_name()) {
      const Name returned = name();
      value = find(returned);
      if (!returned.port.empty()) port = returned.port;
    } else {
      value = expression();
    }
    b_.output(tokens_.accept("as") ? tokens_.take_name() : port, value);
  }

  bool at_boolean() const { return tokens_.peek().is("true") || tokens_.peek().is("false"); }

  bool at_number() const {
    const Token& next = tokens_.peek();
    return next.kind == Token::Kind::kNumber || next.is("-") || next.is("inf") || next.is("nan");
  }

  bool at_name() const {
    return !at_boolean() && !at_number() && !tokens_.peek_second().is("(") && !tokens_.peek_second().is("[");
  }

  Value constant(Tensor value) { return b_.add(Constant{std::move(value)}, {}); }

  Value expression() {
    if (at_name()) return find(name());
    if (at_boolean()) return constant(LiteralReader::scalar(literals_.number(), DType::kBool));
    if (at_number()) return constant(LiteralReader::scalar(literals_.number(), DType::kF32));
    if (tokens_.peek_second().is("[")) return constant(literals_.tensor());
    const Values results = call();
    if (results.size() != 1) fail(Code::kInvalidModel, "a call with {} results is used as one value", results.size());
    return results[0];
  }

  Values call() {
    const Tokens::Nesting nesting(tokens_);
    const std::string op_name = tokens_.take_name();
    Op op = find_op(op_name);
    std::vector<Argument> arguments;
    tokens_.expect("(");
    tokens_.list_until(")", [&] {
      if (tokens_.peek_second().is("=")) {
        op = with_next_field(op);
      } else {
        arguments.push_back(at_number() ? Argument{.number = literals_.number()} : Argument{.value = expression()});
      }
    });
    const Values operands = typed(arguments, op_name == info(ScalarOp::kSelect).name ? 1 : 0);
    return at_place([&] { return op_name; }, [&] { return b_.add_node(with_whole_window(op, operands), operands); });
  }

  /// Bare numbers take the type of the first value from `first_peer` on.
  Values typed(const std::vector<Argument>& arguments, int first_peer) {
    DType dtype = DType::kF32;
    for (int i = count_of(arguments) - 1; i >= first_peer; --i) {
      if (arguments[i].value) dtype = arguments[i].value.dtype();
    }
    Values operands;
    for (const Argument& argument : arguments) {
      operands.push_back(argument.value ? argument.value : constant(LiteralReader::scalar(argument.number, dtype)));
    }
    return operands;
  }

  Op with_next_field(const Op& op) {
    const std::string wanted = tokens_.take_name();
    std::vector<std::string_view> others;
    bool is_found = false;
    Op result = op.with_fields([&](std::string_view field_name, FieldRef field) {
      if (field_name != wanted) return others.push_back(field_name);
      is_found = true;
      tokens_.expect("=");
      if (op.is<Reindex>() && wanted == "index") {
        *std::get<Shape*>(field) = literals_.list(&LiteralReader::index);
      } else {
        std::visit([&](auto target) { read(target); }, field);
      }
    });
    if (!is_found)
      fail(Code::kInvalidModel, "{} has no field {}, only {}", op.name(), quote(wanted), bracketed(others));
    return result;
  }

  void read(bool* field) { *field = literals_.boolean(); }
  void read(int* field) { *field = literals_.small_integer(); }
  void read(int64_t* field) { *field = literals_.integer(); }
  void read(double* field) { *field = literals_.real(); }
  void read(std::string* field) { *field = tokens_.take_name(); }
  void read(DType* field) { *field = literals_.dtype(); }
  void read(Dim* field) { *field = literals_.dim(); }
  void read(Axes* field) { *field = literals_.list(&LiteralReader::small_integer); }
  void read(Ints* field) { *field = literals_.list(&LiteralReader::integer); }
  void read(Shape* field) { *field = literals_.list(&LiteralReader::dim); }
  void read(Types* field) { *field = literals_.list(&LiteralReader::type); }
  void read(Tensor* field) { *field = literals_.tensor(); }

  void read(GraphRef* field) {
    const Tokens::Nesting nesting(tokens_);
    tokens_.expect("{");
    *field = std::make_shared<const Graph>(std::make_unique<GraphParser>(tokens_, literals_)->parse());
    tokens_.expect("}");
  }

  void read(EnumField field) {
    const auto found = std::find(field.names.begin(), field.names.end(), tokens_.peek().spelling);
    if (found == field.names.end()) tokens_.fail_expecting("one of " + join(field.names, ", "));
    tokens_.take();
    *field.value = static_cast<std::uint8_t>(found - field.names.begin());
  }

  Tokens& tokens_;
  LiteralReader& literals_;
  Builder b_{Folding::kOff};
  std::map<std::string, Value> values_;  // Ordered, so that the names in use are in the cache.
};

}  // namespace
}  // namespace temper::graph_text

namespace temper {

Graph parse_graph(std::string_view source, const LoadWeight& load_weight) {
  graph_text::Tokens tokens(source);
  graph_text::LiteralReader literals(tokens, load_weight);
  return at_place([&] { return tokens.place(); },
                  [&] {
                    Graph graph = graph_text::GraphParser(tokens, literals).parse();
                    if (tokens.peek().kind != graph_text::Token::Kind::kEnd) tokens.fail_expecting("the end");
                    return graph;
                  });
}

}  // namespace temper
