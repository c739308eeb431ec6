// npm run chart -- RESULTS.json CHART.svg
// Draws the incr suite of `npm run bench -- --json RESULTS.json`.
import { writeFileSync } from 'node:fs'
import { resolve } from 'node:path'
import { fail, readJson } from '../scripts/toolchain.js'
import { period } from './report.js'

const CASES = [
  'hotlane, bound handle',
  'hotlane, integer id',
  'hotlane, text id',
  'Atomics.add',
  'Map, integer id',
  'Map, text id',
  'prom-client, integer label',
  'OpenTelemetry, integer attribute',
  'INCR, auto-pipelined',
  'INCR, awaited',
]
const [WIDTH, LEFT, RIGHT, TOP, ROW, BOTTOM] = [820, 250, 130, 76, 28, 52]

// Its own background, so that it reads on a light page and on a dark one.
const STYLE = `
  text { font: 13px -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif; fill: #1f2328 }
  .title { font-size: 17px; font-weight: 600 }
  .note { font-size: 12px; fill: #59636e }
  .own text { font-weight: 600 }
  g text { paint-order: stroke; stroke: #fff; stroke-width: 5px; stroke-linejoin: round }
  line { stroke: #e4e8ec }
  g rect { fill: #aab3bd }
  .own rect { fill: #e5532a }`

const escape = (text) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;')
const compact = (value) => value.toLocaleString('en-US', { notation: 'compact', maximumSignificantDigits: 3 })

function draw({ machine, suites }) {
  const rows = CASES.map((title) => ({
    title,
    perSecond: suites.incr?.cases[title]?.perSecond ?? fail(`the results lack incr/${title}; run the whole incr suite`),
  })).sort((a, b) => b.perSecond - a.perSecond)
  const [first, last] = [Math.floor(Math.log10(rows.at(-1).perSecond)), Math.ceil(Math.log10(rows[0].perSecond))]
  const xOf = (value) => Math.round(LEFT + ((Math.log10(value) - first) / (last - first)) * (WIDTH - LEFT - RIGHT))
  const floor = TOP + rows.length * ROW
  const height = floor + BOTTOM

  const grid = Array.from({ length: last - first + 1 }, (_, step) => 10 ** (first + step)).flatMap((value) => [
    `<line x1="${xOf(value)}" x2="${xOf(value)}" y1="${TOP - 4}" y2="${floor}"/>`,
    `<text class="note" x="${xOf(value)}" y="${floor + 16}" text-anchor="middle">${compact(value)}</text>`,
  ])
  const bars = rows.map(({ title, perSecond }, index) =>
    [
      `<g${title.startsWith('hotlane') ? ' class="own"' : ''} transform="translate(0 ${TOP + index * ROW})">`,
      `<text x="${LEFT - 10}" y="15" text-anchor="end">${escape(title)}</text>`,
      `<rect x="${LEFT}" y="1" width="${xOf(perSecond) - LEFT}" height="${ROW - 9}" rx="2"/>`,
      `<text x="${xOf(perSecond) + 8}" y="15">${compact(perSecond)} <tspan class="note">(${period(perSecond)})</tspan></text>`,
      '</g>',
    ].join(''),
  )
  const setting = `${machine.cpus} × ${machine.cpu}, Node ${machine.node}, ${machine.redis} on loopback, ${machine.core} core`
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">`,
    '<title>Increments per second on one thread</title>',
    `<style>${STYLE}\n</style>`,
    `<rect width="${WIDTH}" height="${height}" rx="8" fill="#fff"/>`,
    '<text class="title" x="20" y="30">Increments per second on one thread</text>',
    '<text class="note" x="20" y="50">Log scale: each line is ten times the last. Only hotlane and INCR put their counts in Redis.</text>',
    ...grid,
    ...bars,
    `<text class="note" x="20" y="${height - 12}">${escape(setting)}</text>`,
    '</svg>\n',
  ].join('\n')
}

const [input, output] = process.argv.slice(2).map((file) => resolve(process.env.INIT_CWD ?? '.', file))
if (!output) fail('usage: npm run chart -- RESULTS.json CHART.svg')
writeFileSync(output, draw(readJson(input)))
