import { contract } from './contract.js'

contract('embedded')
