// What an instruction of a chain does. Included like elementwise-inl.h. A machine has:
//   with_self<formula>()                   accumulator = formula(accumulator, accumulator)
//   with_number<formula, swapped>(number)  accumulator = formula(accumulator, number), or swapped
//   with_operand<formula, swapped>(next)   the same for an instruction's operand
//   keep(place), write(place)

template <class Machine, class F>
ONEPASS_LANES_FN void perform(Machine& machine, const Instruction<F>& next) {
  // One flat switch, which becomes one jump.
#define ONEPASS_ACTION(name, ...) \
  case static_cast<int>(Action::name): return machine.__VA_ARGS__
#define ONEPASS_UNARY(name) \
  case static_cast<int>(Formula::name): return machine.template with_self<Formula::name>()
#define ONEPASS_BINARY(name)            \
  case static_cast<int>(Formula::name): \
    return machine.template with_operand<Formula::name, false>(next)
  switch (static_cast<int>(next.action)) {
    ONEPASS_ACTION(load, template with_operand<Formula::identity, true>(next));
    ONEPASS_ACTION(keep, keep(next.place));
    ONEPASS_ACTION(square, template with_self<Formula::multiply>());
    ONEPASS_ACTION(subtract_from, template with_operand<Formula::subtract, true>(next));
    ONEPASS_ACTION(divide_into, template with_operand<Formula::divide, true>(next));
    ONEPASS_ACTION(load_number, template with_number<Formula::identity, true>(next.number));
    ONEPASS_ACTION(add_number, template with_number<Formula::add, false>(next.number));
    ONEPASS_ACTION(multiply_number, template with_number<Formula::multiply, false>(next.number));
    ONEPASS_UNARY(exp);
    ONEPASS_UNARY(log);
    ONEPASS_UNARY(tanh);
    ONEPASS_UNARY(sigmoid);
    ONEPASS_UNARY(sqrt);
    ONEPASS_BINARY(add);
    ONEPASS_BINARY(subtract);
    ONEPASS_BINARY(multiply);
    ONEPASS_BINARY(divide);
    ONEPASS_BINARY(minimum);
    ONEPASS_BINARY(maximum);
    ONEPASS_BINARY(relu);
    ONEPASS_BINARY(power);
    ONEPASS_BINARY(exceeds);
    ONEPASS_BINARY(portion);
    ONEPASS_BINARY(gate);
    default: return machine.write(next.place);
  }
#undef ONEPASS_ACTION
#undef ONEPASS_UNARY
#undef ONEPASS_BINARY
}
