fn rule(w: Lanes, g: Lanes, s: ptr<function, State>) -> Lanes {
    s[0] += g * g;
    return w - p.rate * (g / (sqrt(s[0]) + p.epsilon));
}
