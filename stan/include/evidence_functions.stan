#include include/prototype_functions.stan
