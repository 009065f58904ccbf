#include include/prototype_data.stan
