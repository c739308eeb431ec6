// From the figures of cases to verdicts and tables.

/** Each figure's median over the rounds. */
export function medians(rounds) {
  function median(name) {
    const sorted = rounds.map((figures) => figures[name]).sort((a, b) => a - b)
    const [low, high] = [sorted[(rounds.length - 1) >> 1], sorted[rounds.length >> 1]]
    return typeof low === 'number' ? (low + high) / 2 : low
  }
  return Object.fromEntries(Object.keys(rounds[0]).map((name) => [name, median(name)]))
}

/** The target with its measured `value` and whether it is `met`; undefined if a case that it needs did not run. */
export function judge(target, cases) {
  const { figure = 'perSecond', atLeast, atMost } = target
  const names = [target.case, target.versus ?? []].flat()
  if (!names.every((name) => cases[name])) return undefined
  const [own, ...rivals] = names.map((name) => cases[name][figure])
  const best = atMost === undefined ? Math.max(...rivals) : Math.min(...rivals)
  const value = rivals.length > 0 ? own / best : own
  const met = (atLeast ?? atMost) === undefined ? undefined : value >= (atLeast ?? 0) && value <= (atMost ?? Infinity)
  return { ...target, figure, versus: names.slice(1)[rivals.indexOf(best)], value, met }
}

export function printCase(title, { perSecond, ...others }, titles) {
  const rate = perSecond === undefined ? '' : `${number(perSecond)}/s`.padStart(17) + period(perSecond).padStart(11)
  const figures = Object.entries(others).map(([name, value]) => `  ${name} ${number(value)}`)
  console.log(`  ${title.padEnd(Math.max(...titles.map(({ length }) => length)))}${rate}${figures.join('')}`)
}

export function printTargets(targets) {
  const rows = targets.map(({ case: title, versus, figure, value, atLeast, atMost, met }) => {
    const unit = versus ? '×' : ''
    const bound = atMost === undefined ? `at least ${atLeast}` : `at most ${atMost}`
    return {
      what: `${title}${versus ? ` / ${versus}` : ''}${figure === 'perSecond' ? '' : ` (${figure})`}`,
      value: number(value) + unit,
      verdict: met === undefined ? '' : `${met ? 'met   ' : 'MISSED'}  ${bound}${unit}`,
    }
  })
  const width = Math.max(...rows.map(({ what }) => what.length))
  if (rows.length > 0) console.log()
  for (const { what, value, verdict } of rows) console.log(`  ${what.padEnd(width)}${value.padStart(10)}  ${verdict}`)
}

/** The time of one operation. */
export function period(perSecond) {
  if (perSecond > 1e6) return `${number(1e9 / perSecond)} ns`
  return perSecond > 1e3 ? `${number(1e6 / perSecond)} µs` : `${number(1e3 / perSecond)} ms`
}

export function number(value) {
  if (typeof value !== 'number') return String(value)
  return value.toLocaleString('en-US', Number.isInteger(value) ? {} : { maximumSignificantDigits: 3 })
}
