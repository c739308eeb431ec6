// Turns the code samples of a Markdown page into modules.
//
// A ```ts or ```js block is one module, named by a first line such as `// worker.js` if it has one. It may use
// what an earlier block of its page declared or imported, and what stand-ins.ts exports. Line numbers are kept.
import { readFileSync } from 'node:fs'

const BLOCK = /^( *)```(ts|typescript|js|javascript|cjs)\n([^]*?)^\1```$/gm
const DECLARED =
  /^(?:export )?(?:declare )?(?:async |await )?(?:const|let|using|function\*?|class|interface|type) (\w+|[{[][^=]*[}\]](?= =))/gm
const IMPORTED = /^import (?:type )?([^'"]+?) from /gm

const wordsOf = (code) => new Set(code.match(/[A-Za-z_]\w*/g))

/** The names that a module binds at its top level. */
function namesIn(code) {
  const bindings = [...code.matchAll(DECLARED), ...code.matchAll(IMPORTED)].map(([, binding]) => binding)
  return wordsOf(bindings.join().replaceAll(/\btype |\w+ as |\* as |\w+:/g, ''))
}

const STAND_INS = namesIn(readFileSync(new URL('stand-ins.ts', import.meta.url), 'utf8').replaceAll(/^import .*/gm, ''))

/** Each sample as `{ file, line, source, named }`. The stand-ins are expected in the folder above. */
export function samplesOf(markdown) {
  const origins = new Map([...STAND_INS].map((name) => [name, '../stand-ins.js']))
  return [...markdown.matchAll(BLOCK)].map(({ 2: language, 3: code, 1: indent, index }) => {
    const line = markdown.slice(0, index).split('\n').length + 1
    const body = code.replaceAll(new RegExp(`^${indent}`, 'gm'), '')
    const [, name] = /^\/\/ ([\w-]+)\.[cm]?[jt]s\b/.exec(body) ?? []
    const stem = name ?? `line-${line}`
    const padding = '\n'.repeat(line - 1)
    if (language === 'cjs' || /\brequire\(/.test(body)) return { file: `${stem}.cjs`, line, source: padding + body }

    const own = namesIn(body)
    const mentioned = wordsOf(body.replaceAll(/(^|\s)\/\/ .*|'[^'\n]*'|(?<!\.\.)\.\w+/g, ' '))
    const borrowed = [...mentioned].filter((word) => origins.has(word) && !own.has(word))
    const imports = borrowed.map((word) => `import { ${word} } from '${origins.get(word)}';`).join('')
    const lent = [...own].filter((word) => !new RegExp(`^export (?!default)[a-z* ]+ ${word}\\b`, 'm').test(body))
    if (!name) for (const word of own) origins.set(word, `./${stem}.js`)
    const source = `${imports}${padding}${body}export { ${lent.join(', ')} }\n`
    return { file: `${stem}.${language.startsWith('t') ? 'ts' : 'js'}`, line, source, named: name !== undefined }
  })
}
